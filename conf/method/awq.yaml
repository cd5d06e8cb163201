# AWQ: scale the channels that matter, and round (causal)
awq:
  _target_: evenhand.methods.compression.Awq
  bits: 4  # or 8
  group_size: auto  # weights that share a scale: a number, or row
  symmetric: false
  calibration:
    path: null  # a text file, in place of the corpus's calibration part
    samples: 128
    length: 512  # tokens; at most the model's context
