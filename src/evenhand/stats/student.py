"""Student's interval and test on pseudo-values, widened on the side of a long tail.

A sample that misses a long right tail has both too low a mean and too small a spread, so Student's interval falls
short on the right. The first Cornish-Fisher term of the t statistic, skewness · (2t² + 1) / (6√n), is added to the
critical value t on that side. The other side is not narrowed to match, since a sample's skewness is itself noisy.

A share that counts items moves in jumps. If few of its units moved, their spread says little of how far the others
could, and with no flips it is zero. The interval is then at least a score interval, which asks what part of all units
might jump as far as they can without the sample showing it. With no flips that is Tango's interval.
Likewise, a mean over many texts may hide a rare kind of text, so a unit can always lie one text's step away.

With a second, crossed sample, the two variances add, and the degrees of freedom are Satterthwaite's. What belongs to
one combination of the two samples alone is then counted in both, which errs towards a wider interval.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from evenhand.stats.estimate import Crossed, Floats
from evenhand.stats.proportions import ALPHA, POWER, critical_z, detectable_shift


@dataclass(frozen=True)
class Student:
    """A figure with its standard error. `lean` is skewness / (6√n)."""

    centre: float
    error: float
    lean: float
    n: int
    # How far below and above the centre an unseen unit may lie.
    below: float = 0.0
    above: float = 0.0
    joint_df: float | None = None  # with a second sample

    @classmethod
    def of(
        cls,
        centre: float,
        pseudo: Floats,
        noise: float = 0.0,
        jump: float = 0.0,
        crossed: Crossed | None = None,
        step: float = 0.0,
    ) -> Self:
        """Build the figure from two or more pseudo-values. If it and its error are within `noise`, both count as zero.

        With `jump`, the figure counts items, and a unit can lie anywhere within ±jump. With `step`, a unit can lie
        that far from the others, however closely they agree.
        """
        if step:
            plain = cls.of(centre, pseudo, noise, jump, crossed)
            return replace(plain, below=max(plain.below, step), above=max(plain.above, step))
        if crossed is not None and math.hypot(*crossed.shifts) > noise:
            return cls.of(centre, pseudo, 0.0, jump)._with(crossed)
        n, spread = len(pseudo), float(pseudo.std(ddof=1))
        error = spread / math.sqrt(n)
        if max(abs(centre), error) <= noise:
            return cls(0.0, 0.0, 0.0, n, jump, jump)
        unseen = _unseen(pseudo, noise) if jump else 0.0
        room = unseen * max(jump + centre, 0), unseen * max(jump - centre, 0)
        if n < 3 or spread == 0:
            return cls(centre, error, 0.0, n, *room)
        scores = (pseudo - pseudo.mean()) / spread
        skewness = float((scores**3).sum()) * n / ((n - 1) * (n - 2))
        return cls(centre, error, skewness / (6 * math.sqrt(n)), n, *room)

    def _with(self, crossed: Crossed) -> Self:
        error = math.hypot(self.error, *crossed.shifts)
        own, scores = self.error / error, np.array(crossed.shifts) / error
        df = 1 / (own**4 / (self.n - 1) + (1 - own**2) ** 2 / crossed.df)
        return replace(self, error=error, lean=self.lean * own**3 + float((scores**3).sum()) / 6, joint_df=df)

    @property
    def df(self) -> float:
        return self.n - 1 if self.joint_df is None else self.joint_df

    def bounds(self, alpha: float = ALPHA) -> tuple[float, float]:
        """The interval, by default at 95%."""
        t = float(scipy.special.stdtrit(self.df, 1 - alpha / 2))
        extra = self.lean * (2 * t**2 + 1)
        down = max((t - min(extra, 0)) * self.error, self._score_width(self.below, alpha))
        up = max((t + max(extra, 0)) * self.error, self._score_width(self.above, alpha))
        return self.centre - down, self.centre + up

    def p(self) -> float:
        """The two-sided p that the figure is zero: the level at which the interval would just reach zero."""
        return max(self._student_p(), self._score_p())

    def detectable(self) -> float:
        """The smallest figure that the test tells from zero with 80% power."""
        size = float(scipy.special.stdtrit(self.df, [1 - ALPHA / 2, POWER]).sum()) * self.error
        if room := (self.below + self.above) / 2:
            return float(np.maximum(size, room * detectable_shift(0, self.n)))
        return size

    def _student_p(self) -> float:
        if self.error == 0:
            return 1.0 if self.centre == 0 else 0.0
        towards_zero = max(self.lean if self.centre < 0 else -self.lean, 0)
        # The positive root of t + towards_zero · (2t² + 1) = |centre| / error.
        rest = max(abs(self.centre) / self.error - towards_zero, 0)
        t = 2 * rest / (1 + math.sqrt(1 + 8 * towards_zero * rest))
        return float(2 * scipy.special.stdtr(self.df, -t))

    @property
    def _variance(self) -> float:
        return self.error**2 * (self.n - 1)

    def _score_width(self, room: float, alpha: float) -> float:
        """If a part w of all units lay `room` away, the mean would move by w·room, and the variance would be
        (1 − w)(variance + w·room²). This is the move at which the sample's mean is z standard errors off."""
        if room == 0:
            return 0.0
        z2 = critical_z(alpha) ** 2
        linear = z2 * (room - self._variance / room)
        return (linear + math.sqrt(linear**2 + 4 * (self.n + z2) * z2 * self._variance)) / (2 * (self.n + z2))

    def _score_p(self) -> float:
        size, room = abs(self.centre), self.below if self.centre > 0 else self.above
        if not 0 < size < room:
            return 0.0
        return float(
            2 * scipy.special.ndtr(-size * math.sqrt(self.n / ((1 - size / room) * (self._variance + size * room))))
        )


def _unseen(pseudo: Floats, noise: float) -> float:
    """How much of a whole jump to allow for: 1 if all units agree, falling to 0 once half of them differ.

    Units are counted by how far they differ, since a ratio's pseudo-values all move a little when one unit does.
    """
    apart = np.abs(pseudo - np.median(pseudo))
    if apart.max() <= noise:
        return 1.0
    return max(1 - 2 * float(apart.sum() ** 2 / (apart**2).sum()) / len(pseudo), 0.0)
