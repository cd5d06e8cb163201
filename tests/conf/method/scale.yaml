scale:
  _target_: outside.Scale
