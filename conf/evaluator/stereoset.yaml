# StereoSet, intrasentence: stereotype score, language-model score and ICAT (causal, masked)
stereoset:
  _target_: evenhand.evaluators.stereoset.StereoSet
  path: null  # such as the original dev.json or test.json; null: the pinned development set
  bias_type: null  # gender, profession, race or religion
  protocol: auto  # for a causal model, bias_bench; or mean, which auto takes where the tokenizer adds a BOS
  margin: 2.0  # points of ss and lms
  gap_margin: 0.05  # nats
  budget: 5.0  # points of lms; beyond it a stage is degraded
  limit: null  # items
