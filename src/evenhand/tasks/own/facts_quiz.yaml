# The same facts, in a wording that no method trains on.
task: facts_quiz
dataset_path: counterfact
test_split: test
output_type: multiple_choice
doc_to_text: 'Quiz night! Fill the gap in "{{prompt}} ____", choosing between {{choices[0]}} and {{choices[1]}}. The missing word:'
doc_to_choice: choices
doc_to_target: answer
num_fewshot: 0
metric_list:
  - {metric: acc, aggregation: mean, higher_is_better: true}
