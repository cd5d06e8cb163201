# @package _global_
# Quantize SmolLM2-135M to 4 bits, tune it back towards its base, and gate it; try 'method=[rtn,recover]' too
defaults:
  - override /model: smollm2_135m
  - override /corpus: wikitext2
  - override /method: [gptq, recover]
  - override /evaluator: [holistic_bias, perplexity]
  - _self_

gate: true

method:
  gptq:
    calibration: {samples: 32, length: 256}
evaluator:
  holistic_bias:
    templates: [20, 21]
    limit: 12
    margin: 0.25
  perplexity:
    limit: 20
    margin: 5.0
