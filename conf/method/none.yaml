# Change nothing, only measure
