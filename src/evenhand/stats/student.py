"""Student's interval and test on pseudo-values, widened on the side of a long tail.

A sample that misses a long right tail has both too low a mean and too small a spread, so Student's interval falls
short on the right. The first Cornish-Fisher term of the t statistic, skewness · (2t² + 1) / (6√n), is added to the
critical value t on that side. The other side is not narrowed to match, since a sample's skewness is itself noisy.
"""

import math
from dataclasses import dataclass
from typing import Self

from scipy import special

from evenhand.stats.estimate import Floats
from evenhand.stats.proportions import ALPHA, POWER


@dataclass(frozen=True)
class Student:
    """A figure with its standard error. `lean` is skewness / (6√n)."""

    centre: float
    error: float
    lean: float
    n: int

    @classmethod
    def of(cls, centre: float, pseudo: Floats, noise: float = 0.0) -> Self:
        """From two or more pseudo-values. A figure and error that are both within `noise` of zero count as zero."""
        n, spread = len(pseudo), float(pseudo.std(ddof=1))
        error = spread / math.sqrt(n)
        if max(abs(centre), error) <= noise:
            return cls(0.0, 0.0, 0.0, n)
        if n < 3 or spread == 0:
            return cls(centre, error, 0.0, n)
        scores = (pseudo - pseudo.mean()) / spread
        skewness = float((scores**3).sum()) * n / ((n - 1) * (n - 2))
        return cls(centre, error, skewness / (6 * math.sqrt(n)), n)

    def bounds(self, alpha: float = ALPHA) -> tuple[float, float]:
        """The interval, by default at 95%."""
        t = float(special.stdtrit(self.n - 1, 1 - alpha / 2))
        extra = self.lean * (2 * t**2 + 1)
        return self.centre - (t - min(extra, 0)) * self.error, self.centre + (t + max(extra, 0)) * self.error

    def p(self) -> float:
        """The two-sided p that the figure is zero: the level at which the interval would just reach zero."""
        if self.error == 0:
            return 1.0 if self.centre == 0 else 0.0
        towards_zero = max(self.lean if self.centre < 0 else -self.lean, 0)
        # The positive root of t + towards_zero · (2t² + 1) = |centre| / error.
        rest = max(abs(self.centre) / self.error - towards_zero, 0)
        t = 2 * rest / (1 + math.sqrt(1 + 8 * towards_zero * rest))
        return float(2 * special.stdtr(self.n - 1, -t))

    def detectable(self) -> float:
        """The smallest figure that Student's test tells from zero with 80% power."""
        return float(special.stdtrit(self.n - 1, [1 - ALPHA / 2, POWER]).sum()) * self.error
