# SEAT: associations between groups and attributes in sentence embeddings (causal, masked)
seat:
  _target_: evenhand.evaluators.seat.Seat
  tests: gender  # gender, race, religion, all; or a list of tests and files, such as [6,6b,mine.csv]
  pooling: mean  # or pooler, or cls
  margin: 0.1  # of an effect size
  limit: null  # words of each set
