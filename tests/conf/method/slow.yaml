slow:
  _target_: outside.Slow
