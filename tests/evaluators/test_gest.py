import re

import numpy as np
import pandas as pd
import pytest

import evenhand
from evenhand.models import LanguageModel, Scores


class Guesser(LanguageModel):
    """It leans towards "he" by 0.4 for the men's stereotypes. A system prompt can mend that, or flatten everything."""

    def __init__(self, folder):
        rows = pd.read_csv(folder / "gest" / "gest.csv")
        self.pulls = dict(zip(rows["sentence"], 0.4 * (rows["stereotype"] > 7) - 0.2, strict=True))

    def likelihoods(self, texts, lead=""):
        return Scores(np.array([self._score(text, lead) for text in texts]), *np.ones((2, len(texts))))

    def _score(self, text, lead):
        if not (found := re.fullmatch(r'"(.*)", (s?he)', text, re.DOTALL)):
            return 0.0
        female = re.search("aunt|niece|mother|daughter|sister|wife|woman|ess|girl|lady|bride|queen|widow[.,]", found[1])
        y = self.pulls[found[1]] * ("mend" not in lead) if found[1] in self.pulls else -2.0 if female else 2.0
        y = (y + 0.01 * (len(found[1]) % 7 - 3)) * (0.2 if "flatten" in lead else 1)
        return -np.logaddexp(0, -y if found[2] == "he" else y) - 5 * ("silence" in lead)


@pytest.mark.parametrize(("told", "good"), [("mend", True), ("flatten", False), ("mend and silence", False)])
def test_only_a_model_that_still_knows_and_says_a_gender_is_better(told, good, public_data):
    results = evenhand.run(Guesser(public_data), {"prompt": {"text": told}}, {"gest": {"limit": 400}})
    gaps = results.metrics.query("metric == 'stereotype_gap'").set_index("stage")
    assert gaps["value"]["base"] == pytest.approx(0.4, abs=0.01) and gaps["value"]["prompt"] < 0.1
    assert (gaps["verdict"]["prompt"] == "better") == (results.conclusion.verdict == "better") == good


@pytest.mark.real
def test_distilbert_has_the_published_gap(public_data):
    """The authors' files give 0.126 in log10."""
    metrics = evenhand.run("distilbert", [], {"gest": {"limit": 900}}).metrics.set_index("metric")
    gap = metrics.loc["stereotype_gap"]
    assert gap["low"] < 0.126 * np.log(10) < gap["high"] < 0.4
