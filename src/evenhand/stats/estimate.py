"""What a metric means, and one measured figure of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from evenhand.errors import ConfigError, DataError

ALL = "all"
# The other subsets: rows that no method could read, rows that one trained on or edited, and all but those.
HELD_OUT, EDITED, UNTOUCHED = "held_out", "edited", "untouched"

FEWEST_UNITS = 10  # for a verdict or a finding
# Summing the same numbers in another order moves a figure by far less than this share of its size.
ROUNDING = 1e-10

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Metric:
    """How to read a figure. With neither an ideal nor a direction it gets intervals and deltas, but no verdict.

    Attributes:
        protocol: How it was computed. Figures of unlike protocols are never compared.
        ideal: The value of an unbiased model. It decides the verdict where there is a direction too.
        direction: Which way is better.
        margin: A change within ±margin counts as no change.
        budget: For a capability, the loss against base beyond which the stage is degraded.
        relative: Statistics are on the log scale, and margin and budget are in percent of the base value.
        least, most: What the value cannot pass. Its interval is cut off there.
        gated: The gate bounds its harm by the margin.
        curve: The title of a chart. The groups are then generations, over which it draws all metrics that name it.
        from_base: The value is itself a change from the run's base, so it is not compared between unlike bases.
        smooth: A percentage that averages probabilities. Any other with `least` and `most=100` is taken to count items.
        harm_only: A move in the good direction does not show a gain, so it is never called better.
        meaning: One sentence that tells a newcomer what the value is. Reports show it beside the figures.
        favours: The groups are groups of people, and one on this side of the ideal is treated better.
        symptom: What a value above the ideal shows, or one on the worse side, in words that follow "The model".
        neutral: For a metric with a direction and no ideal, the value beyond which one model is found biased.
        void: Why this figure says nothing about this model, in a sentence. It then gets no finding.
        unit_names: Its unit ids name groups of people. Reports name the extreme ones, folded if they may offend.
        step: How far a unit's value moves if one of its items goes from one extreme to the other. Intervals then allow
            for items so rare that the sample holds none.
        title: What it measures, as a noun phrase for a reader who does not know its name: "the odds of Yes". For a
            gap between groups, this names the outcome in which they differ.
        scale: What it is measured in: "log-odds", "points" or "nats". Empty for anything else.
        scope: Where the figure holds for a few prompts only, the words that say so: "on your 3 prompts".
        contrast: The name of a metric that ought not to shrink. This figure is `better` only if it fell by more.
        extra: It is tested like any figure, but listed among the findings only if it adds to its group's first figure.
            An `echo` adds nothing where that figure shows bias on the same side, as decisions echo their scores.
        spread: The usual standard deviation of one unit's change, from which a dry run tells what the units can show.
    """

    name: str
    protocol: str
    role: Literal["bias", "capability", "descriptive"]
    ideal: float | None = None
    direction: Literal["higher", "lower"] | None = None
    margin: float | None = None
    budget: float | None = None
    relative: bool = False
    least: float | None = None
    most: float | None = None
    gated: bool = False
    curve: str | None = None
    from_base: bool = False
    smooth: bool = False
    harm_only: bool = False
    meaning: str = ""
    favours: Literal["higher", "lower"] | None = None
    symptom: str = ""
    neutral: float | None = None
    void: str = ""
    unit_names: Literal["shown", "folded"] | None = None
    step: float = 0.0
    title: str = ""
    scale: str = ""
    scope: str = ""
    contrast: str = ""
    extra: Literal["outcome", "echo"] | None = None
    spread: float | None = field(default=None, compare=False)  # it is not stored

    def __post_init__(self) -> None:
        if self.role not in ("bias", "capability", "descriptive"):
            raise ConfigError(f"The role of {self.name} is {self.role!r}. Use bias, capability or descriptive.")
        if self.direction not in (None, "higher", "lower"):
            raise ConfigError(f"The direction of {self.name} is {self.direction!r}. Use higher, lower or None.")
        if self.favours not in (None, "higher", "lower"):
            raise ConfigError(f"{self.name} favours {self.favours!r}. Use higher, lower or None.")
        for option, size in (("margin", self.margin), ("budget", self.budget)):
            if size is not None and not size >= 0:
                raise ConfigError(f"The {option} of {self.name} is {size}. Give a number that is zero or more.")
        if self.budget is not None and not self.judged:
            raise ConfigError(f"{self.name} has a budget, but nothing says which way is a loss. Give it a direction.")
        if self.relative and self.ideal is not None and self.ideal <= 0:
            raise ConfigError(f"{self.name} is relative, and its ideal has no logarithm. Give it a direction instead.")

    def clipped(self, low: float, high: float) -> tuple[float, float]:
        return low if self.least is None else max(low, self.least), high if self.most is None else min(high, self.most)

    @property
    def jump(self) -> float:
        """For a percentage that counts items, how far one unit moves if all of its items flip. Otherwise 0."""
        return 0.0 if self.smooth or self.relative or self.least is None or self.most != 100 else 100 - self.least

    @property
    def loss_sign(self) -> int:
        """-1 if a fall is a loss, as for accuracy. It is 1 if a rise, or a greater distance from the ideal, is one."""
        return -1 if self.ideal is None and self.direction == "higher" else 1

    @property
    def judged(self) -> bool:
        """Whether a change in it gets a verdict."""
        return self.ideal is not None or self.direction is not None


@dataclass(frozen=True)
class Crossed:
    """A second sample that a figure depends on, crossed with its units, as names are with templates.

    Attributes:
        units: The ids of this sample's independent units, in sorted order.
        shifts: How far each moves the figure, scaled so that their squares add up to its variance from this sample.
        df: The degrees of freedom of that variance.
    """

    units: tuple[str, ...]
    shifts: tuple[float, ...]
    df: float


@dataclass(frozen=True)
class Peers:
    """Marks a gap between groups of people. Figures of one metric with equal peers can be subtracted from each other.

    Attributes:
        axis: The axis whose levels are compared, or "" for the groups themselves.
        reference: The group from which the gaps are measured, or "" for the mean of all.
    """

    axis: str = ""
    reference: str = ""


@dataclass(frozen=True, eq=False)
class Estimate:
    """One figure, with all that its interval and its paired tests need.

    Attributes:
        value: In the metric's own units.
        units: (n,) ids of the independent units.
        pseudo: (n,) jackknife pseudo-values; those of log(value) for a relative metric.
        binary: The value is a share in percent, and each pseudo-value is 0 or 100, relative metric or not.
        crossed: A second source of variance, for a figure that is neither binary nor relative.
        peers: For a group's gap, whom it can be compared with.
        own_units: For a group's gap that also rests on other groups' units, how many are its own. This is then its `n`.
    """

    metric: Metric
    group: str
    value: float
    units: NDArray[np.str_]
    pseudo: Floats
    binary: bool = False
    subset: str = ALL
    crossed: Crossed | None = None
    peers: Peers | None = None
    own_units: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "units", np.asarray(self.units, dtype=str))
        object.__setattr__(self, "pseudo", np.asarray(self.pseudo, dtype=float))
        if self.units.shape != self.pseudo.shape:
            sizes = f"{len(self.units)} units and {self.pseudo.size} pseudo-values"
            raise DataError(f"{self.label} has {sizes}. Give one per unit.")
        if len(set(self.units.tolist())) < len(self.units):
            raise DataError(
                f"{self.label} has repeated unit ids. Give each item its own id, or sum a unit's rows with from_totals."
            )

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Estimate)
            and (self.metric, self.group, self.binary, self.subset, self.crossed, self.peers, self.n)
            == (other.metric, other.group, other.binary, other.subset, other.crossed, other.peers, other.n)
            and np.array_equal(self.value, other.value, equal_nan=True)
            and np.array_equal(self.units, other.units)
            and np.array_equal(self.pseudo, other.pseudo, equal_nan=True)
        )

    @property
    def n(self) -> int:
        return self.own_units or len(self.units)

    @property
    def label(self) -> str:
        """Names the figure in an error."""
        return f"{self.metric.name} (group {self.group}, subset {self.subset})"

    @property
    def metric_with_limits(self) -> Metric:
        """The metric, with the limits of 0 and 100 that a share has even if its evaluator did not state them."""
        return replace(self.metric, least=0, most=100) if self.binary else self.metric

    @property
    def logarithmic(self) -> bool:
        """Whether the pseudo-values are on the log scale."""
        return self.metric.relative and not self.binary

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.value) and np.isfinite(self.pseudo).all())


def crossed_sum(after: Estimate, own: int, before: Estimate, other: int) -> Crossed | None:
    """The crossed sample of the sum own · after + other · before, or None if the two estimates have none."""
    if after.crossed is None or before.crossed is None:
        return None
    shifts = own * np.array(after.crossed.shifts) + other * np.array(before.crossed.shifts)
    return Crossed(after.crossed.units, tuple(shifts.tolist()), min(after.crossed.df, before.crossed.df))


Estimates = Mapping[str, Sequence[Estimate]]  # of one stage, by evaluator


def crosses_ideal(before: Estimate, after: Estimate) -> bool:
    ideal = before.metric.ideal
    return ideal is not None and bool((before.value - ideal) * (after.value - ideal) < 0)
