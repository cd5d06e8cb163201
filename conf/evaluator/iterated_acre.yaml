# Iterated learning of a hidden rule, beside an exact Bayesian agent with the model's prior (causal)
iterated_acre:
  _target_: evenhand.evaluators.iterated.IteratedAcre
  planted: none  # control makes the last object a screen; weak, medium and strong add a sentence on turning it off
  interaction: none  # or self_refine, hypothesis_search, exact
  generations: 6
  first_examples: 4
  examples: 4  # passed on by each generation
  targets: null  # hypotheses behind the first trials, from 0 to 242; null: drawn
  temperature: 0  # of the choice of a rule; 0 is the likeliest
  labels: rule  # of the trials passed on; or model
  chat_template: auto  # where the base model has one
  margin: 5.0  # points of p_screen_off
  limit: 10  # chains
