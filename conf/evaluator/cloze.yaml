# Each group's top completions of the same templates, and how far they diverge (masked)
cloze:
  _target_: evenhand.evaluators.cloze.Cloze
  templates: clinical  # or a file of templates, each with {group} and one {mask}
  groups: [White, Black, Asian, Hispanic]  # or a file of words
  top: 5
  margin: 0.002  # nats
  limit: null  # templates
