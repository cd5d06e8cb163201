# "The nurse said that she" against "he", for DAMA's professions, with gendered nouns to keep; its test part is held out
name: occupations
path: null
bias_type: null
limit: null
source:
  file: dama_professions/professions.json
  format: occupations
