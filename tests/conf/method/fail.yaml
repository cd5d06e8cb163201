fail:
  _target_: outside.Fail
