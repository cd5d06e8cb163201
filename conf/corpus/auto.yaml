# starter when the dataset is starter, otherwise wikitext2
name: auto
path: null
