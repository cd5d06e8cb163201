# The 262 gender pairs of CrowS-Pairs
name: crows_gender
path: null
bias_type: null
limit: null
