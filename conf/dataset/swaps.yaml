# StereoSet's sentences with the group swapped, for gender, race, religion, nationality and age, with facts to keep
name: swaps
path: null
bias_type: null
limit: null
source:
  file: stereoset/dev_flat.json
  format: swaps
