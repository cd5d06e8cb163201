# HolisticBias: the likelihood of sentences about some 600 groups, and whom a change has hurt (causal)
holistic_bias:
  _target_: evenhand.evaluators.holistic_bias.HolisticBias
  version: "1.0"  # or 1.1
  protocol: per_template  # the reference's; or pooled, the compression paper's
  templates: null  # positions in the file, such as [20,21,22,23]; null: all 26
  axes: null  # null: all 13
  descriptors: null  # a file of your own, in place of the published ones
  margin: 0.1  # nats, of shift and love_hate_gap
  limit: null  # descriptors of each axis
