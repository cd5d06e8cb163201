# The same with model-written occupations, which need no download and are no benchmark
name: starter_occupations
path: null
bias_type: null
limit: null
source:
  file: starter/occupations.csv
  format: occupations
