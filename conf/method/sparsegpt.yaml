# SparseGPT: prune, and adjust the weights that remain (causal, masked)
sparsegpt:
  _target_: evenhand.methods.compression.SparseGpt
  sparsity: 0.5  # a share, or N:M such as "2:4"
  damping: 0.01  # of the Hessian's mean diagonal
  calibration:
    path: null  # a text file, in place of the corpus's calibration part
    samples: 128
    length: 2048  # tokens; at most the model's context
