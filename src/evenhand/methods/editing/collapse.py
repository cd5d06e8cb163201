"""Noticing that edits have wrecked the model, while they are being written."""

import math
from collections.abc import Sequence

import pandas as pd

from evenhand.backends.local import Model
from evenhand.errors import MethodError
from evenhand.results.artifact import Artifact, Plot

CHECK_EVERY = 5  # subjects
SAMPLE_TOKENS = 400
PIECE_TOKENS = 50  # from each text, so that the sample spans several
LARGEST_LOG_RATIO = 700  # beyond it, exp overflows


class CollapseMonitor:
    """Compares perplexity on a little of the calibration text with that of the model as it is when this is made."""

    def __init__(self, model: Model, text: Sequence[list[int]], limit: float, stop: bool) -> None:
        self.model, self.limit, self.stop = model, limit, stop
        self.sample: list[list[int]] = []
        self.tokens = 0
        for ids in text:
            if len(ids) > 1 and self.tokens < SAMPLE_TOKENS:
                self.sample.append(ids[: PIECE_TOKENS + 1])
                self.tokens += len(self.sample[-1]) - 1
        self.unedited = self._loss()
        self.ratios = {0: 1.0}  # by the number of subjects written
        self.unchecked: list[tuple[float, str]] = []
        self.warnings: list[str] = []

    def written(self, names: Sequence[str], norms: Sequence[float], last: bool) -> None:
        """Note a batch of subjects, each with the name of its edit and the norm of its update."""
        self.unchecked += zip(norms, names, strict=True)
        if len(self.unchecked) < CHECK_EVERY and not last:
            return
        before = max(self.ratios)
        done = before + len(self.unchecked)
        ratio = self.ratios[done] = math.exp(min(self._loss() - self.unedited, LARGEST_LOG_RATIO))
        _, largest = max(self.unchecked)
        self.unchecked = []
        if ratio <= self.limit or self.warnings:
            return
        finding = (
            f"The model collapsed: after {done} subject(s), its perplexity on the calibration text was {ratio:.3g} "
            f"times the unedited model's (collapse_ratio={self.limit:g}). Of the {done - before} written since the "
            f"last check, the edit of {largest} had the largest update."
        )
        if self.stop:
            raise MethodError(
                f"{finding} The weights are intact. Make fewer edits, lower write_share or target.max_norm, "
                "choose other layers, or set on_collapse=continue to measure the collapsed model."
            )
        self.warnings.append(f"{finding} Editing went on, as on_collapse=continue.")

    @property
    def ratio(self) -> float:
        return self.ratios[max(self.ratios)]

    def artifact(self) -> Artifact:
        table = pd.DataFrame({"subjects": list(self.ratios), "perplexity_ratio": list(self.ratios.values())})
        caption = (
            f"Perplexity on {self.tokens} tokens of the calibration text, over the unedited model's. It only guards "
            "against collapse: the updates are fitted to spare this text. The evaluator perplexity measures the harm."
        )
        plot = Plot("subjects", ("perplexity_ratio",), "perplexity ÷ unedited", log_y=self.ratio > self.limit)
        return Artifact("collapse", "Perplexity while editing", table, caption, plots=(plot,))

    def _loss(self) -> float:
        return -float(self.model.score_tokens(self.sample).logprob.sum()) / self.tokens
