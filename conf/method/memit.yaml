# Write your own file of edits into the model: add method.memit.path=FILE (causal)
memit:
  _target_: evenhand.methods.editing.Memit
  path: null
  editor: memit  # or alphaedit
  layers: [1]  # counted from 0
  batch_size: all  # subjects written in one update
  write_share: 0.9  # of its residual, for the median edit; sets MEMIT's λ or AlphaEdit's ρ
  statistics_weight: auto  # λ itself, in place of write_share
  statistics_tokens: 100000  # of the corpus, for the key statistics
  sampled_tokens: 10000  # in their place with the starter corpus, sampled from the model
  null_space:  # for alphaedit
    threshold: auto  # on the eigenvalues of the key statistics; auto is their median
    penalty: auto  # ρ itself, in place of write_share
  collapse_ratio: 2  # perplexity beyond this many times the unedited model's is a collapse
  on_collapse: stop  # or continue, with a warning
  target:  # the search for each target vector
    steps: 25
    lr: 0.5
    kl_weight: 0.0625
    norm_weight: 0.001
    max_norm: 4  # times the norm of the unedited state
    stop_loss: 0.05
