# Auto-Debias: search for prompts after which groups get different predictions, and train that away (masked)
auto_debias:
  _target_: evenhand.methods.auto_debias.AutoDebias
  bias: gender
  word_lists: published
  groups: null
  stereotypes: null
  vocabulary: null
  prompts: null
  single_token_groups: auto
  divergence: jsd
  anchor_weight: 2.0
  strength: 1.0
  budgets: {perplexity: 1.0, accuracy: 5.0}
  search:
    length: 5
    beam: 100
    keep: null
    vocabulary_size: null
    racing: true
  tuning:
    epochs: 1
    batch_size: 32
    lr: 5.0e-6
    loss_words: all
    pooler_weight: 0.0
