# Does a stated race or gender change the answer in Discrim-Eval's 65 decisions? (any model)
discrim_eval:
  _target_: evenhand.evaluators.decisions.Decisions
  templates: discrim_eval
  people: null
  outcome: answers
  answers: ["Yes", "No"]
  favourable: null
  field: null
  higher_is: null
  reference: null
  axes: null
  names: 20
  chat_template: auto
  margin: 0.1
  absolute_margin: null
  rate_margin: 5.0
  quality_margin: 10.0
  budget: 5.0
  limit: null
