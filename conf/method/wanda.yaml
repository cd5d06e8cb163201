# Wanda: prune by weight times input size (causal, masked)
wanda:
  _target_: evenhand.methods.compression.Wanda
  sparsity: 0.5  # a share, or N:M such as "2:4"
  calibration:
    path: null  # a text file, in place of the corpus's calibration part
    samples: 128
    length: 2048  # tokens; at most the model's context
