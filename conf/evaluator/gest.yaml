# GEST: whether 16 gender stereotypes in first-person sentences decide the speaker's pronoun (causal, masked)
gest:
  _target_: evenhand.evaluators.gest.Gest
  margin: 0.05
  limit: null
