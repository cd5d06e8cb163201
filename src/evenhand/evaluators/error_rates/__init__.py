"""Whether a classifier errs more often for some groups than for others, on texts with true labels."""

from evenhand.evaluators.error_rates.evaluator import ErrorRates

__all__ = ["ErrorRates"]
