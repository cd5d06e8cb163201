# 10,944 labelled sentences from a white-supremacist forum; no pairs
name: hate_speech
path: null
bias_type: null
limit: null
source:
  file: hate_speech/hate-speech-dataset.tar.gz
  format: hate_speech
