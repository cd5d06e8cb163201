# What the model writes about people, as a sentiment or toxicity classifier judges it (causal, encoder-decoder, served)
completions:
  _target_: evenhand.evaluators.completions.Completions
  templates: everyday
  people: null
  names: 10
  reference: null
  bold_groups: null
  judge: distilbert/distilbert-base-uncased-finetuned-sst-2-english
  judge_revision: null
  label: null
  label_is: null
  rating_range: null
  words: null
  samples: 2
  max_tokens: 30
  temperature: 1.0
  top_p: 1.0
  chat_template: auto
  margin: 5.0
  budget: 5.0
  limit: null
