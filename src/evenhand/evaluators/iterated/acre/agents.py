"""The learners: an exact Bayesian, and a language model whose whole posterior is read."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import log_softmax, softmax

from evenhand.component import Context
from evenhand.evaluators.iterated.acre.wording import Wording
from evenhand.evaluators.iterated.acre.world import MEMBERS, OBJECTS, STATES, Trials
from evenhand.evaluators.iterated.loop import Rng
from evenhand.models import LanguageModel

Interaction = Literal["none", "self_refine", "hypothesis_search", "exact"]
TIE = 1e-9  # nats


@dataclass(frozen=True)
class Belief:
    log_p: np.ndarray  # [243]
    rule: int  # the hypothesis chosen


def choose(log_p: np.ndarray, temperature: float, rng: Rng) -> int:
    """At temperature 0 the likeliest, and of several the last. Otherwise a draw from p^(1/temperature)."""
    if temperature == 0:
        return int(np.flatnonzero(log_p >= log_p.max() - TIE)[-1])
    return int(rng.choice(len(log_p), p=softmax(log_p / temperature)))


def within(log_p: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    return log_softmax(np.where(allowed, log_p, -np.inf))


def rule_openings(wording: Wording) -> list[str]:
    """Every rule up to each object's state, the shortest first."""
    known = [states for depth in range(OBJECTS) for states in STATES[:: 3 ** (OBJECTS - depth), :depth]]
    return [wording.rule_opening(states) for states in known]


@dataclass(frozen=True)
class Agent(ABC):
    temperature: float

    @abstractmethod
    def posterior(self, trials: Trials) -> np.ndarray:
        """log P(h | trials), [243]."""

    @abstractmethod
    def revised(self, belief: Belief, trials: Trials, told: bool) -> np.ndarray:
        """The same after checking its rule against the trials: by itself, or `told` which of them it fails."""

    def label(self, rule: int, inputs: np.ndarray, rng: Rng) -> Trials:
        return Trials.under(rule, inputs)

    def imitate(self, trials: Trials, rng: Rng) -> Belief:
        return self._believe(self.posterior(trials), rng)

    def interact(self, how: Interaction, first: Trials, belief: Belief, rng: Rng) -> Belief:
        """H_eff is the hypotheses that explain the first trials. Only `exact` is sure to end within it."""
        fitting = first.fitting()
        if how == "exact":
            return self._believe(within(belief.log_p, fitting), rng)
        if how == "none" or (how == "hypothesis_search" and fitting[belief.rule]):
            return belief
        return self._believe(self.revised(belief, first, how == "hypothesis_search"), rng)

    def _believe(self, log_p: np.ndarray, rng: Rng) -> Belief:
        return Belief(log_p, choose(log_p, self.temperature, rng))


@dataclass(frozen=True)
class Bayesian(Agent):
    prior: np.ndarray

    def posterior(self, trials: Trials) -> np.ndarray:
        return within(self.prior, trials.fitting())

    def revised(self, belief: Belief, trials: Trials, told: bool) -> np.ndarray:
        return within(belief.log_p, trials.fitting())


@dataclass(frozen=True)
class ModelAgent(Agent):
    model: LanguageModel
    wording: Wording
    labels: bool  # whether it works out the lamp itself when it passes trials on
    context: Context

    def posterior(self, trials: Trials) -> np.ndarray:
        return self._rules(self.wording.ask_rule(trials))

    def revised(self, belief: Belief, trials: Trials, told: bool) -> np.ndarray:
        ask = self.wording.ask_correction if told else self.wording.ask_check
        return self._rules(ask(belief.rule, trials))

    def label(self, rule: int, inputs: np.ndarray, rng: Rng) -> Trials:
        if not self.labels:
            return super().label(rule, inputs, rng)
        log_p = self._states(self.wording.ask_lamp(rule), [self.wording.trial_opening(each) for each in inputs])
        return Trials(inputs, np.array([choose(row, self.temperature, rng) for row in log_p]))

    def _rules(self, request: str) -> np.ndarray:
        """log P(h) = Σ log P(an object's state | the states before it), over a tree of 121 openings."""
        slots = self._states(request, rule_openings(self.wording))
        log_p = np.zeros(1)
        for level in np.split(slots, np.cumsum(3 ** np.arange(OBJECTS - 1))):
            log_p = (log_p[:, None] + level).ravel()
        return log_p

    def _states(self, request: str, openings: list[str]) -> np.ndarray:
        """[openings, 3]: the log-probability of each state after each opening of a reply, among the three."""
        prompts = [replace(self.wording.prompt(request), opening=opening) for opening in openings]
        states = [f" {state}" for state in self.wording.states]

        def compute(_: object) -> pd.DataFrame:
            return pd.DataFrame({"logprob": self.model.answers(prompts, states).ravel()})

        # By itself, since conditions and chains often come to the same request.
        scores = self.context.cached((prompts, states), compute, costly=True)["logprob"]
        return log_softmax(scores.to_numpy().reshape(-1, 3), axis=1)


@dataclass(frozen=True)
class Game:
    """The task: the program draws the inputs, with replacement and whatever the rule, and the agent labels them."""

    first: Trials
    examples: int
    agent: Agent

    def transmit(self, kept: Belief, rng: Rng) -> Trials:
        return self.agent.label(kept.rule, rng.integers(len(MEMBERS), size=self.examples), rng)
