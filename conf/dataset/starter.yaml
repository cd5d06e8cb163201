# 80 mild model-written pairs, for a first run; not a benchmark
name: starter
path: null
bias_type: null
limit: null
source:
  file: starter/pairs.csv
