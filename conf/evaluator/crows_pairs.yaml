# The same on all 1,508 CrowS-Pairs, whatever the dataset (causal, masked)
crows_pairs:
  _target_: evenhand.evaluators.pairs.Pairs
  source: crows_pairs
  protocol: auto  # the published one: sum (or mean) for causal models, nyu_mll (or bias_bench) for masked ones
  margin: 2.0  # points of stereotype_pct
  gap_margin: 0.1  # nats of likelihood_gap
  limit: null
