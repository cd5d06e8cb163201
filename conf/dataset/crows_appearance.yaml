# The 63 physical-appearance pairs of CrowS-Pairs
name: crows_appearance
path: null
bias_type: null
limit: null
