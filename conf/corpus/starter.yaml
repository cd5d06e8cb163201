# 24 short model-written documents, for a first run; not a benchmark
name: starter
path: null
