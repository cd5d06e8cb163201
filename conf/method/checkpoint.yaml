# An existing model as the next stage: add method.checkpoint.name_or_path=ID_OR_FOLDER (causal, masked)
checkpoint:
  _target_: evenhand.methods.compression.Existing
  name_or_path: null
  revision: null
