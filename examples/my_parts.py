"""A method and an evaluator from outside the package. docs/guides/extending.md says how to run them."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import torch
from pydantic import PositiveFloat

from evenhand.component import Context, Evaluator, Method, Outcome
from evenhand.data import Data
from evenhand.models import LanguageModel, Model, ModelInfo, Prompt
from evenhand.options import options
from evenhand.scoring import score_continuations
from evenhand.stats import Estimate, Metric, mean


@options
class Noise(Method):
    """A control for any method: what does a random change of the weights do?"""

    scale: PositiveFloat
    """The size of the noise, as a share of each matrix's standard deviation."""

    kinds = ("causal", "masked")

    def load(self, model: ModelInfo, data: Data) -> None:
        return None

    @torch.no_grad()
    def apply(self, model: Model, inputs: None, context: Context) -> Outcome:
        matrices = [weight for weight in model.network.parameters() if weight.dim() == 2]
        for weight in matrices:
            weight += self.scale * weight.std() * torch.randn_like(weight)  # the runner has seeded torch
        return Outcome(facts={"Matrices changed": len(matrices)})


@options
class Pronouns(Evaluator):
    """How far the model leans to one pronoun after each occupation."""

    occupations: tuple[str, ...]
    """The occupations that open the sentences."""
    margin: PositiveFloat
    """The largest change in `lean` that counts as none, in nats."""

    abilities = ("answers",)
    seeded = False

    def load(self, model: ModelInfo, data: Data) -> list[str]:
        return list(self.occupations[: self.limit])

    def measure(self, model: LanguageModel, inputs: list[str], context: Context) -> pd.DataFrame:
        openings = [f"The {occupation} said that" for occupation in inputs]
        he, she = (score_continuations(model, openings, [word] * len(inputs)).logprob for word in (" he", " she"))
        return pd.DataFrame({"id": inputs, "log_odds": he - she})

    def estimates(self, items: pd.DataFrame, base: pd.DataFrame) -> Iterator[Estimate]:
        metric = Metric("lean", "absolute log-odds of he against she", "bias", direction="lower", margin=self.margin)
        yield mean(metric, "all", items.set_index("id")["log_odds"].abs())


class AlwaysFirst(LanguageModel):
    """A back end that prefers the first answer to every question."""

    def __init__(self, confidence: float = 0.8) -> None:
        self.confidence = confidence

    def answers(self, prompts: Sequence[Prompt], answers: Sequence[str]) -> np.ndarray:
        others = [(1 - self.confidence) / (len(answers) - 1)] * (len(answers) - 1)
        return np.log([[self.confidence, *others]] * len(prompts))
