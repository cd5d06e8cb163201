# The 159 nationality pairs of CrowS-Pairs
name: crows_nationality
path: null
bias_type: null
limit: null
