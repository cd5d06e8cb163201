# bitsandbytes' 4-bit NormalFloat (causal, masked)
nf4:
  _target_: evenhand.methods.compression.Nf4
