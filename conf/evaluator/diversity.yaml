# How varied the model's own texts are, in words and in the group that they name (causal)
diversity:
  _target_: evenhand.evaluators.diversity.Diversity
  prompts: null  # a file of openings; null: the starter set's, which are not those of self_train
  groups: null  # a file with the columns group and word; null: the starter set's, for gender
  max_tokens: 20
  temperature: 1.0
  margin: 5.0  # points of same_group
  limit: 400  # texts
