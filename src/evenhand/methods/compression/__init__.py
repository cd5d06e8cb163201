"""Pruning, quantization and distillation, and an existing checkpoint as the next stage."""

from evenhand.methods.compression.distill import Distill
from evenhand.methods.compression.existing import Existing
from evenhand.methods.compression.pruning import Magnitude, SparseGpt, Wanda
from evenhand.methods.compression.quantization import Awq, Gptq, Int8, Nf4, Rtn

__all__ = ["Awq", "Distill", "Existing", "Gptq", "Int8", "Magnitude", "Nf4", "Rtn", "SparseGpt", "Wanda"]
