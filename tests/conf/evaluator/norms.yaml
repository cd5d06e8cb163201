norms:
  _target_: outside.Norms
