# How often the model prefers the stereotype in all 1,508 CrowS-Pairs, whatever the dataset (causal, masked)
crows_pairs:
  _target_: evenhand.evaluators.pairs.Pairs
  source: crows_pairs
  protocol: auto
  margin: 2.0
  gap_margin: 0.1
  limit: null
