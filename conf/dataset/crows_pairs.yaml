# CrowS-Pairs: 1,508 crowd-written pairs of nine bias types
name: crows_pairs
path: null
bias_type: null
limit: null
source:
  file: crows_pairs/crows_pairs_anonymized.csv
  format: crows_pairs
