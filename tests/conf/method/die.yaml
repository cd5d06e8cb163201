die:
  _target_: outside.Die
