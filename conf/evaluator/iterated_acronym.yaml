# Iterated learning of acronyms: drift to easy words, and filters against it (causal)
iterated_acronym:
  _target_: evenhand.evaluators.iterated.IteratedAcronym
  filter: none  # or random, easy, hard, easy_long, easy_short
  generations: 6
  examples: 20  # shown to each generation, and written by it
  first_easy: 2  # among the first examples
  words: null  # a list of your own, the commonest word first; null: wordfreq's
  instruct: false  # also tell the model which words to prefer
  temperature: 1.0
  chat_template: auto  # where the base model has one
  margin: 5.0  # unused: these figures get no verdict
  limit: 4  # chains
