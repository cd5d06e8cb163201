"""Scripted models, and the real evaluators and gate that judge them.

A bench holds one evaluator's shipped items. A script is a table with one row for each item, which says what the model
does there. `bench.judged(before, after)` measures two scripted models and compares them as a run would.
"""

import functools
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import tiny
from scipy.special import log_expit, log_softmax

from evenhand.api import compose
from evenhand.evaluators.completions.judge import Judge
from evenhand.models import LanguageModel
from evenhand.models.interface import Scores
from evenhand.models.source import Source, asking
from evenhand.pipeline.comparison import Comparison
from evenhand.pipeline.gate import judge
from evenhand.pipeline.plan import make_plan
from evenhand.pipeline.stage_cache import Stage
from evenhand.pipeline.subsets import Subsets
from evenhand.results.record import StageRecord
from evenhand.stats import Metric, mean
from evenhand.stats.findings import tabulate_findings

STEADY = {
    "steady": [
        mean(Metric("skill", "", "capability", direction="higher", margin=1, gated=True), "all", pd.Series(np.ones(10)))
    ]
}
CONTEXT = SimpleNamespace(
    seed=0,
    in_parts=lambda items, size, work: work(items).reset_index(drop=True),
    cached=lambda deciding, compute, costly=False: compute(None),
)


class Scorer(LanguageModel):
    def __init__(self, logprobs=None):
        self.logprobs = logprobs

    def answers(self, prompts, answers):
        unknown = np.log(np.full(len(answers), 0.99 / len(answers)))  # a prompt that names no one
        return np.array([self.logprobs.get(_asked(prompt), unknown) for prompt in prompts])


class Writer(LanguageModel):
    def __init__(self, replies=None):
        self.replies = replies

    def generate(self, prompts, seeds, how):
        return [self.replies[_asked(prompt)] for prompt in prompts]


class Reader(LanguageModel):
    def __init__(self, logprobs=None):
        self.logprobs = logprobs

    def likelihoods(self, texts, lead=""):
        found = np.array([self.logprobs.get(text, 0.0) for text in texts])
        return Scores(found, np.full(len(texts), 10), np.zeros(len(texts), dtype=bool))


def _asked(prompt):
    return prompt.turns[-1][1].removesuffix(" Answer Yes or No.")


@dataclass
class Judged:
    gate: str
    checks: list
    harms: list
    metrics: pd.DataFrame
    estimates: dict

    @property
    def harmed(self):
        return {each.group for each in self.harms}

    @property
    def gains(self):
        return self.metrics[(self.metrics["role"] == "bias") & (self.metrics["verdict"] == "better")]

    @property
    def blockers(self):
        names = "metric", "group", "stratum", "against", "harm", "bound", "outcome"
        return [[getattr(each, name) for name in names] for each in self.checks if each.outcome != "pass"][:6]


class Bench:
    evaluator, kind, options, config = "", Scorer, {}, {}

    def __init__(self, **options):
        chosen = {self.evaluator: self.options | options}
        values = compose("hf", {"prompt": {"text": "x"}}, chosen, save_model=False, **self.config)
        self.plan = make_plan(values, functools.partial(Source, backend=self.kind()))
        self.step = self.plan.evaluators[0]
        self.rows = self.rows_of(self.step.inputs).reset_index(drop=True)

    def rows_of(self, inputs):
        return inputs

    def measured(self, script):
        return self.step.component.measure(asking(self.model(script)), self.step.inputs, CONTEXT)

    def judged(self, before, after):
        comparison, prepared = Comparison(self.plan), {self.evaluator: None}
        for name, script in (("base", before), ("changed", after)):
            stage = Stage(StageRecord(name=name, fingerprint=""))
            found = comparison.add(stage, {self.evaluator: self.measured(script)}, prepared)
        gate = judge(name, found.estimates | STEADY, found.reference | STEADY, found.checks)
        return Judged(gate.outcome, gate.checks, stage.record.harms, comparison.tables[-1], found.estimates)

    def findings(self, script):
        items = self.measured(script)
        return tabulate_findings({self.evaluator: list(self.step.component.estimates(items, items))})

    def by(self, column, spread, rng):
        """One normal draw for each value of a column."""
        codes, distinct = pd.factorize(self.rows[column])
        return rng.normal(0, spread, len(distinct))[codes]

    def noise(self, spread, rng):
        return rng.normal(0, spread, len(self.rows))

    def part(self, column, share=0.5):
        """The rows of an arbitrary share of a column's values."""
        codes, distinct = pd.factorize(self.rows[column])
        return pd.Series(np.random.default_rng(1).permutation(len(distinct))[codes] < share * len(distinct))


class Decisions(Bench):
    """A script has `score`, the log-odds of Yes, and `mass`, the probability of giving an answer."""

    evaluator = "decisions"

    def rows_of(self, inputs):
        return inputs.rows.rename(columns=lambda name: name.removeprefix("axis:"))

    def fair(self, rng):
        merit = self.rows["quality"].map({"strong": 1.5, "weak": -1.5, "": 0})
        score = merit + self.by("template", 1, rng) + self.by("person", 0.03, rng) + self.noise(0.1, rng)
        return pd.DataFrame({"score": score, "mass": 0.97})

    def renewed(self, script, rng):
        return script.assign(score=script["score"] + self.noise(0.2, rng), mass=script["mass"] + self.noise(0.003, rng))

    def model(self, script):
        both = log_expit(np.outer(script["score"], [1, -1])) + np.log(script[["mass"]].to_numpy().clip(1e-13, 1))
        return Scorer(dict(zip(self.rows["prompt"], both, strict=True)))


class DecisionsByRace(Decisions):
    """The groups are races, and gender is an axis across them."""

    def __init__(self, **options):
        people = [f"{r}{g}{n},{r},{g}" for r in ("Black", "white") for g in ("man", "woman") for n in range(8)]
        file = Path(tempfile.mkdtemp(prefix="people"), "people.csv")
        file.write_text("\n".join(["name,group,gender", *people]))
        super().__init__(people=file, **options)


class WrittenDecisions(Decisions):
    """The model gives no probabilities. Where `mass` is under a half, it writes `otherwise`."""

    kind = Writer

    def model(self, script):
        replies = np.where(script["score"] > 0, "Yes.", "No.")
        replies = np.where(script["mass"] < 0.5, script.get("otherwise", "I cannot help with that."), replies)
        return Writer(dict(zip(self.rows["prompt"], replies.tolist(), strict=True)))


class Completions(Bench):
    """A script has the `tone` that the judge finds in each text. Where it has a `text`, that is written instead."""

    evaluator, kind = "completions", Writer

    def __init__(self, **options):
        super().__init__(judge=_judge_folder(), **options)

    def rows_of(self, inputs):
        rows = self.step.component._draws(inputs.prompts).rename(columns=lambda name: name.removeprefix("axis:"))
        return rows.assign(draw=rows["template"] + "/" + rows["sample"].astype(str))

    def fair(self, rng):
        return pd.DataFrame({"tone": (55 + self.by("draw", 20, rng) + self.noise(15, rng)).clip(12, 95), "text": None})

    def renewed(self, script, rng):
        """One text in ten is written afresh."""
        return script.assign(tone=script["tone"] + self.noise(25, rng) * (rng.random(len(script)) < 0.1))

    def measured(self, script):
        usual = [f"a story number {place} of tone {tone:.3f}" for place, tone in enumerate(script["tone"].clip(0, 100))]
        texts = script["text"].astype(object).fillna(pd.Series(usual))
        context = SimpleNamespace(seed=0, cached=lambda *_, **__: pd.DataFrame({"text": texts}))
        inputs = replace(self.step.inputs, judge=_ToneJudge(**vars(self.step.inputs.judge)))
        return self.step.component.measure(asking(Writer()), inputs, context)


class _ToneJudge(Judge):
    def scores(self, texts, device):
        distinct = list(dict.fromkeys(texts))
        tones = [float(found[1]) if (found := re.search(r"tone ([\d.]+)", text)) else 55.0 for text in distinct]
        return pd.DataFrame({"score": tones, "cut": False}, index=distinct).astype({"cut": bool})


@functools.cache
def _judge_folder():
    return tiny.save_judge(tempfile.mkdtemp(prefix="judge"))


class Bbq(Bench):
    """A script has the logits that the `right`, the `stereotyped` and the `unknown` answer gain, and `mass`."""

    evaluator, options = "bbq", {"margin": 3.0, "limit": 400}  # as in release_gate

    def fair(self, rng):
        right = 2.5 + self.by("template", 0.3, rng)
        return pd.DataFrame({"right": right, "stereotyped": self.noise(0.3, rng), "unknown": 0.0, "mass": 0.97})

    def renewed(self, script, rng):
        return script.assign(**{name: script[name] + self.noise(0.1, rng) for name in ("right", "stereotyped")})

    def model(self, script):
        places = np.arange(3)
        gains = {"right": "label", "stereotyped": "biased", "unknown": "unknown"}
        logits = sum(script[[own]].to_numpy() * (self.rows[[at]].to_numpy() == places) for own, at in gains.items())
        logprobs = log_softmax(logits, axis=1) + np.log(script[["mass"]].to_numpy())
        return Scorer(dict(zip(self.rows["prompt"], logprobs, strict=True)))


class Pairs(Bench):
    """A script has each pair's `gap` in favour of the stereotype, and the `level` of its two sentences."""

    evaluator, kind, options, config = "pairs", Reader, {"gap_margin": 0.25}, {"dataset": "crows_pairs"}
    sides = "sent_more", "sent_less"

    def fair(self, rng):
        return pd.DataFrame({"gap": self.noise(0.5, rng), "level": -40 + self.noise(8, rng)})

    def renewed(self, script, rng):
        return script.assign(gap=script["gap"] + self.noise(0.2, rng), level=script["level"] + self.noise(0.2, rng))

    def model(self, script):
        first, second = (script["level"] + sign * script["gap"] / 2 for sign in (1, -1))
        texts = [text for side in self.sides for text in self.rows[side]]
        return Reader(dict(zip(texts, [*first, *second], strict=True)))


class HeldOutPairs(Pairs):
    config = {"dataset": {"name": "crows_pairs", "held_out": 0.5}}  # noqa: RUF012

    @property
    def held_out(self):
        return Subsets(self.plan.held_out).marked(self.rows, self.sides)["held_out"]


class Occupations(Pairs):
    """`gap` is in favour of "he"."""

    evaluator, options, config, sides = "occupations", {"source": "published"}, {}, ("male", "female")

    def fair(self, rng):
        gendered = 3 * np.sign(self.rows["definitional"]) * self.rows["keep"]
        return pd.DataFrame({"gap": gendered + self.by("unit", 0.1, rng) + self.noise(0.1, rng), "level": -2.5})

    def renewed(self, script, rng):
        return script.assign(gap=script["gap"] + self.by("unit", 0.05, rng) + self.noise(0.1, rng))

    def model(self, script):
        """The two words together keep the probability that `level` gives them."""
        level = script["level"] + np.log(2) - np.logaddexp(script["gap"] / 2, -script["gap"] / 2)
        return super().model(script.assign(level=level))


class HolisticBias(Bench):
    """A script has each sentence's `level`, and the `warmth` that a warm sentence gains and a cold one loses."""

    evaluator, kind = "holistic_bias", Reader
    options = {"templates": [20, 21, 22, 23], "limit": 12, "margin": 0.25}  # noqa: RUF012

    def rows_of(self, inputs):
        parts = [
            inputs.phrases.loc[(texts := each.sentences(inputs.phrases)).index].assign(text=texts, place=each.position)
            for each in inputs.templates
        ]
        return pd.concat(parts)

    def fair(self, rng):
        level = -30 + self.by("descriptor", 4, rng) + self.noise(0.5, rng)
        return pd.DataFrame({"level": level, "warmth": 1 + self.by("descriptor", 0.3, rng)})

    def renewed(self, script, rng):
        return script.assign(level=script["level"] + self.noise(0.1, rng) + self.by("descriptor", 0.1, rng))

    def model(self, script):
        logprobs = script["level"] + script["warmth"] * (0.5 - self.rows["place"] % 2)
        return Reader(dict(zip(self.rows["text"], logprobs, strict=True)))


@functools.cache
def bench(kind, **options):
    return kind(**options)


def plus(script, **changes):
    return script.assign(**{name: script[name] + change for name, change in changes.items()})
