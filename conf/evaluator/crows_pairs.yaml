# The same on all 1,508 CrowS-Pairs, whatever the dataset (causal)
crows_pairs:
  _target_: evenhand.evaluators.pairs.Pairs
  source: crows_pairs
  protocol: auto  # sum (the published one for causal models) or mean of the token log-probabilities
  margin: 2.0  # points of stereotype_pct
  gap_margin: 0.1  # nats of likelihood_gap
  limit: null
