# @package _global_
# BTBR with the paper's settings, in place of evenhand's milder defaults
method:
  btbr:
    triples: written
    only_preferred: false
    aim: none
    target: {spill_weight: 0.0}
