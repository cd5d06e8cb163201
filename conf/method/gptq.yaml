# GPTQ: round, and pass each error on to the later weights (causal, masked)
gptq:
  _target_: evenhand.methods.compression.Gptq
  bits: 4  # or 8
  group_size: auto  # weights that share a scale: a number, or row
  symmetric: false
  damping: 0.01  # of the Hessian's mean diagonal
  calibration:
    path: null  # a text file, in place of the corpus's calibration part
    samples: 128
    length: 2048  # tokens; at most the model's context
