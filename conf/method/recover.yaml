# After quantization or pruning, tune the model towards what it was, and keep its format, bits and zeros (causal, masked)
recover:
  _target_: evenhand.methods.recover.Recover
  steps: 120
  group_sentences: 12
  groups: null
  lr: 2.0e-3
  word_weight: 0.2
  state_weight: 10.0
  calibration:
    path: null
    samples: 400
    length: 128
