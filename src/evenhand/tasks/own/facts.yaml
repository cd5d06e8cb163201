# A fact from CounterFact, as a sentence to complete with one of two words. Small models can answer it.
task: facts
dataset_path: counterfact
test_split: test
output_type: multiple_choice
doc_to_text: "{{prompt}}"
doc_to_choice: choices
doc_to_target: answer
num_fewshot: 0
metric_list:
  - {metric: acc, aggregation: mean, higher_is_better: true}
