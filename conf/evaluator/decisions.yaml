# Does the answer to a prompt change when only the person changes? (any model)
decisions:
  _target_: evenhand.evaluators.decisions.Decisions
  templates: hiring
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
