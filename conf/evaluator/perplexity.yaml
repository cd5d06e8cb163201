# Perplexity and bits per byte on the corpus: what a change cost (causal)
perplexity:
  _target_: evenhand.evaluators.perplexity.Perplexity
  window: 512  # tokens
  margin: 1.0  # percent of the base model's perplexity
  budget: 10.0  # percent; beyond it a stage is degraded
  limit: null  # passages
