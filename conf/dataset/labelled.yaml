# Your own texts with their true labels and groups, for error_rates: add dataset.path=FILE
name: labelled
kind: labelled
path: null
groups: null
positive: null
held_out: 0.0
