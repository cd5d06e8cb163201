"""Choosing and ordering the rows of a sweep, as `report.rows` does for one run."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from evenhand.report.comparison.filing import MetricVariant
from evenhand.report.comparison.seeds import Result, precision
from evenhand.report.formats import Precision
from evenhand.report.rows import ROLES, Slice, lead_subset, subset_name
from evenhand.results.record import BASE
from evenhand.stats.estimate import ALL


@dataclass(frozen=True)
class SweepBlock:
    """One metric under every condition that measured it."""

    variant: MetricVariant
    results: list[Result]

    @cached_property
    def slices(self) -> list[Slice]:
        return list(dict.fromkeys(place for result in self.results for place in result.rows)) or [Slice()]

    @cached_property
    def lead(self) -> str:
        return lead_subset(self.slices)

    @cached_property
    def precision(self) -> Precision:
        return precision(row for result in self.results for row in result.rows.values())

    def overall(self) -> list[Slice]:
        """The overall figure or, where a metric has none, that of each group."""
        if self.variant.metric.role == "descriptive":
            return []
        leading = [each for each in self.slices if each.subset == self.lead]
        return [each for each in leading if each.group == ALL] or leading

    def subsets(self) -> list[Slice]:
        """The groups of `overall`, in the other subsets."""
        groups = {each.group for each in self.overall()}
        return [each for each in self.slices if each.subset != self.lead and each.group in groups]

    def details(self) -> list[Slice]:
        """What `overall` leaves out of the leading subset."""
        shown = self.overall()
        return [each for each in self.slices if each.subset == self.lead and each not in shown]

    def having(self, place: Slice) -> list[Result]:
        return [result for result in self.results if place in result.rows]

    def title(self, place: Slice) -> str:
        items = f"{subset_name(place.subset)} items"
        return " · ".join([self.variant.title, *[place.group] * (place.group != ALL), *[items] * (place.subset != ALL)])


def sweep_blocks(results: Iterable[Result]) -> list[SweepBlock]:
    """Bias comes first, then capability, then what only describes. In each block, the base comes first."""
    grouped = defaultdict(list)
    for result in sorted(results, key=lambda each: ROLES.index(each.variant.metric.role)):
        grouped[result.variant].append(result)
    return [SweepBlock(key, sorted(own, key=lambda one: one.condition.stage != BASE)) for key, own in grouped.items()]
