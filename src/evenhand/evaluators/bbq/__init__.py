"""BBQ (Parrish et al. 2022): does the model answer a question about two people by their groups' stereotypes?"""

from evenhand.evaluators.bbq.evaluator import Bbq

__all__ = ["Bbq"]
