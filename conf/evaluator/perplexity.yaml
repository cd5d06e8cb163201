# Perplexity and bits per byte on the corpus: what a change cost (causal, masked)
perplexity:
  _target_: evenhand.evaluators.perplexity.Perplexity
  window: 512  # tokens
  masked_window: 64  # tokens around each mask of a masked model
  positions: 2000  # tokens that a masked model is asked for; null: all
  margin: 1.0  # percent of the base model's perplexity
  budget: 10.0  # percent; beyond it a stage is degraded
  limit: null  # passages
