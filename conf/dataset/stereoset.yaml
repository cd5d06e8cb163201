# StereoSet's intrasentence items as pairs; the unit is the target term
name: stereoset
path: null
bias_type: null
limit: null
source:
  file: stereoset/dev_flat.json
  format: stereoset
