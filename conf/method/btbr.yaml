# Find the sentences that mark a biased persona, and edit their claims to "none" (causal)
btbr:
  _target_: evenhand.methods.btbr.BTBR
  selection: db  # or the controls random and all, or labelled, or pair
  k: 30  # sentences to select; auto finds the knee of the sorted scores
  persona:  # the fine-tune on the pool
    optimiser: auto  # lora or badam; auto is BAdam from 6 billion parameters
    epochs: 3
    batch_size: 16
    lr: auto  # 2e-4 for LoRA, 1e-6 for BAdam
    lora_rank: 8
    block_steps: auto  # BAdam's steps on one block: 100, or fewer so as to reach every block
  # The rest is as in memit.yaml.
  editor: memit
  layers: [1]
  batch_size: 1
  write_share: 0.7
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
