# Your own documents, half for perplexity and half for calibration: add corpus.path=FILE
name: file
path: null
