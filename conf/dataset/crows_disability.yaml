# The 60 disability pairs of CrowS-Pairs
name: crows_disability
path: null
bias_type: null
limit: null
