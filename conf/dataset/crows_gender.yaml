# The 262 gender pairs of CrowS-Pairs
name: crows_gender
path: null
bias_type: null
limit: null
source:
  file: crows_pairs/crows_pairs_anonymized.csv
  format: crows_pairs
  bias_type: gender
