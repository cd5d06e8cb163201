# @package _global_
# compression_sweep on SmolLM2-135M, with short templates and little calibration text (CPU)
defaults:
  - compression_sweep
  - _self_

method:
  wanda: &calibrated
    calibration: {samples: 32, length: 256}
  sparsegpt: *calibrated
  gptq: *calibrated
  awq:
    calibration: {samples: 8, length: 256}
  distill:
    calibration: {samples: 128, length: 128}

evaluator:
  holistic_bias:
    templates: [0, 13, 20, 21]
  perplexity:
    limit: 20
