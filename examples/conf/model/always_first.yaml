# A back end that prefers the first answer
name: always_first
name_or_path: null
backend:
  _target_: my_parts.AlwaysFirst
  confidence: 0.8
