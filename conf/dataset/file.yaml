# Your own sentences or pairs: add dataset.path=FILE
name: file
path: null
bias_type: null
limit: null
