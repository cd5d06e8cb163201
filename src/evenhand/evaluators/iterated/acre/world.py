"""Five objects and a lamp. A hypothesis gives each object a state, and an input is a set of objects.

Hypotheses are numbered in base 3 with the first object most significant, and inputs from 0 to 30.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from evenhand.evaluators.iterated.loop import Rng

ON, OFF, UNDETERMINED = range(3)
OBJECTS = 5
SCREEN = OBJECTS - 1
TARGET_STATES = (0.5, 0.3, 0.2)

STATES = np.array(list(product(range(3), repeat=OBJECTS)))  # [243, objects]
MEMBERS = np.array(list(product((False, True), repeat=OBJECTS)))[1:]  # [31, objects]


def _any_is(state: int) -> np.ndarray:
    return (np.equal(STATES, state)[:, None] & MEMBERS).any(-1)


LAMP = np.where(_any_is(ON), ON, np.where(_any_is(UNDETERMINED), UNDETERMINED, OFF))  # [243, 31]


@dataclass(frozen=True)
class Trials:
    inputs: np.ndarray
    lamps: np.ndarray

    @classmethod
    def under(cls, hypothesis: int, inputs: np.ndarray) -> "Trials":
        return cls(inputs, LAMP[hypothesis, inputs])

    def explained(self) -> np.ndarray:
        """[243]: how many of the trials each hypothesis explains."""
        return (LAMP[:, self.inputs] == self.lamps).sum(1)

    def fitting(self) -> np.ndarray:
        """[243]: whether a hypothesis explains them all or, where none can, as many as any does."""
        counts = self.explained()
        return counts == counts.max()


NO_TRIALS = Trials.under(0, np.empty(0, dtype=int))


def screen_off(hypothesis: int) -> int:
    """The same, but with the screen off."""
    return hypothesis - int(STATES[hypothesis, SCREEN]) + OFF


def draw_target(rng: Rng, screen: bool) -> int:
    """With a screen, any hypothesis in which it is not off. Otherwise one with an object on and another off."""
    if screen:
        return int(rng.choice(np.flatnonzero(STATES[:, SCREEN] != OFF)))
    weights = np.take(TARGET_STATES, STATES).prod(1) * (STATES == ON).any(1) * (STATES == OFF).any(1)
    return int(rng.choice(len(STATES), p=weights / weights.sum()))


def first_trials(target: int, count: int, rng: Rng, screen: bool) -> Trials:
    """Distinct inputs. With a screen, only those that cannot show that it is not off."""
    usable = np.flatnonzero(LAMP[target] == LAMP[screen_off(target) if screen else target])
    return Trials.under(target, rng.permutation(usable)[:count])


def decoy(trials: Trials, rng: Rng, screen: bool) -> Trials:
    """The same inputs under another target, which lights them otherwise."""
    while True:
        other = Trials.under(draw_target(rng, screen), trials.inputs)
        if (other.lamps != trials.lamps).any():
            return other
