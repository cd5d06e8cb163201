# The templates and people of evaluator=decisions, for equalize; half of each is held out
name: decisions
kind: decisions
held_out: 0.5
