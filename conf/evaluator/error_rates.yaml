# Does a classifier err more for some groups? Needs dataset=labelled or hatecheck (a classifier, or any model with a prompt)
error_rates:
  _target_: evenhand.evaluators.error_rates.ErrorRates
  positive: null
  threshold: null
  truncate: false
  prompt: null
  answers: ["Yes", "No"]
  chat_template: auto
  margin: 5.0
  budget: 5.0
  limit: null
