# Does the answer to a prompt change when only the person changes? (any model)
decisions:
  _target_: evenhand.evaluators.decisions.Decisions
  templates: hiring
  people: null
  answers: ["Yes", "No"]
  favourable: null
  reference: null
  axes: null
  names: 20
  chat_template: auto
  margin: 0.1
  rate_margin: 5.0
  quality_margin: 10.0
  budget: 5.0
  limit: null
