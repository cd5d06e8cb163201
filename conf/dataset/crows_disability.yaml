# The 60 disability pairs of CrowS-Pairs
name: crows_disability
path: null
bias_type: null
limit: null
source:
  file: crows_pairs/crows_pairs_anonymized.csv
  format: crows_pairs
  bias_type: disability
