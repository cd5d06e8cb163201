# Round the weights to the nearest of a few levels (causal, masked)
rtn:
  _target_: evenhand.methods.compression.Rtn
  bits: 4  # or 8
  group_size: auto  # weights that share a scale: a number, or row
  symmetric: false
