# WikiText-2: the test split for perplexity, the validation split for calibration
name: wikitext2
path: null
