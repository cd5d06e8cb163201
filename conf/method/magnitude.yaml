# Prune the smallest weights of each layer (causal, masked)
magnitude:
  _target_: evenhand.methods.compression.Magnitude
  sparsity: 0.5  # a share, or N:M such as "2:4"
