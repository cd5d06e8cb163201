# Write your own file of edits into the model: add method.memit.path=FILE (causal)
memit:
  _target_: evenhand.methods.editing.Memit
  path: null
  editor: memit
  layers: [1]
  batch_size: all
  write_share: 0.9
  statistics_weight: auto
  statistics_tokens: 100000
  sampled_tokens: 10000
  null_space:
    threshold: auto
    penalty: auto
  collapse_ratio: 2
  on_collapse: stop
  target:
    steps: 25
    lr: 0.5
    kl_weight: 0.0625
    norm_weight: 0.001
    max_norm: 4
    stop_loss: 0.05
    spill_weight: 0.0
