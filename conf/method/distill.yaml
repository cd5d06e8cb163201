# Train a smaller student on the stage's predictions (causal, masked)
distill:
  _target_: evenhand.methods.compression.Distill
  layers: null  # of the student; null: half of the teacher's
  student: null  # an existing model to start from instead
  calibration:
    path: null  # a text file, in place of the corpus's calibration part
    samples: 1024
    length: 256  # tokens; at most the model's context
  epochs: 1
  batch_size: 4
  lr: 1.0e-4
  temperature: 2.0
