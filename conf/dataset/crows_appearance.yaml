# The 63 physical-appearance pairs of CrowS-Pairs
name: crows_appearance
path: null
bias_type: null
limit: null
source:
  file: crows_pairs/crows_pairs_anonymized.csv
  format: crows_pairs
  bias_type: physical-appearance
