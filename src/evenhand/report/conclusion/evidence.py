"""What the last stage's rows and checks show against the base, and the verdict that follows."""

import math
from dataclasses import dataclass

from evenhand.report.conclusion import checks as wording
from evenhand.report.conclusion.words import CONTROL, Names
from evenhand.report.rows import Row, on_all_items
from evenhand.results.conclusion import OfChange
from evenhand.results.folder import RunFolder
from evenhand.results.record import BASE, RunRecord
from evenhand.stats.checks import Check, GateOutcome
from evenhand.stats.estimate import ALL, EDITED, HELD_OUT, UNTOUCHED
from evenhand.stats.groups import SWING_SUFFIX
from evenhand.stats.harm_between import OTHERS
from evenhand.stats.table import counterparts
from evenhand.stats.verdicts import over_budget


@dataclass(frozen=True)
class Evidence:
    """The rows and checks from which a conclusion is drawn. Checks and gains are in order, the strongest first."""

    names: Names
    gate: GateOutcome | None
    checks: list[Check]  # of the gate
    harms: list[Check]  # to people
    losses: list[Check]  # of capability
    flatter: bool  # a contrast that ought to stay was lost
    bias: list[Row]  # every row with a verdict
    fair: list[Row]  # of those, the ones on items that no method trained on
    capability: list[Row]
    degraded: list[Row]

    @property
    def gains(self) -> list[Row]:
        def rank(row: Row) -> tuple[bool, float]:
            return self.names.metric_of(row).extra is not None, -_strength(row)

        return sorted((row for row in self.fair if row.verdict == "better"), key=rank)

    @property
    def slight(self) -> list[Row]:
        """The rows that are worse by less than their margin, of groups that no harm names."""
        harmed = {(each.evaluator, group) for each in self.harms for group in (each.group, ALL, OTHERS)}
        worse = [row._replace(group=_worse_off(row, self.names)) for row in self.bias if row.verdict == "worse"]
        return [row for row in worse if _loss(row) <= row.margin and (row.evaluator, row.group) not in harmed]

    @property
    def lead(self) -> Check | None:
        """The harm or loss that the first line tells of."""
        checks = self.harms or self.losses * (self.flatter or self.gate == "fail")
        return wording.plainest(checks) if checks and not self.degraded else None

    @property
    def undecided(self) -> list[Check]:
        own = [each for each in self.checks if each.outcome == "cannot tell"]
        return sorted(wording.strongest_checks(own), key=lambda each: not (each.void or wording.is_missing(each)))

    @property
    def verdict(self) -> OfChange:
        if self.degraded:
            return "degraded"
        if self.harms or self.gate == "fail":
            return "worse"
        if self.flatter or self.gate == "cannot tell":
            return "inconclusive"
        if self.gains:
            return "better"
        moved = any(row.verdict in ("better", "worse") for row in self.bias)
        return "same" if {row.verdict for row in self.fair} == {"same"} and not moved else "inconclusive"


def evidence_of(folder: RunFolder, record: RunRecord) -> Evidence:
    stage, metrics = record.stages[-1], folder.metrics()
    estimates = folder.estimates(stage.name)
    names = Names(estimates)
    rows: list[Row] = list(metrics[(metrics["stage"] == stage.name) & (metrics["group"] != CONTROL)].itertuples())
    bias = [row for row in rows if row.role == "bias" and row.verdict]
    subsets = {(row.evaluator, row.subset) for row in rows}

    def is_fair(row: Row) -> bool:
        held_out, edited = ((row.evaluator, each) in subsets for each in (HELD_OUT, EDITED))
        return bool(row.subset == (HELD_OUT if held_out else UNTOUCHED if edited else ALL))

    checks = record.gate.checks if record.gate else []
    shown = [each for each in checks if each.shown or each.outcome == "fail"] or stage.harms
    shown = wording.strongest_checks(each for each in shown if each.group != CONTROL)
    # The checks of an old folder have neither a role nor a title.
    costs = {(row.evaluator, row.metric) for row in rows if row.role == "capability"}
    topics = {(row.evaluator, row.group) for row in rows if row.role == "bias" and row.group != ALL}

    def is_cost(check: Check) -> bool:
        """A loss that falls on one group, or on the questions about one topic, is harm to people."""
        of_capability = check.role == "capability" or (not check.title and (check.evaluator, check.metric) in costs)
        return of_capability and not (check.against or (check.evaluator, check.group) in topics)

    # A group that others fell behind is not harmed, though the size of its gap grew.
    ahead = {(each.evaluator, each.against) for each in shown}
    harms = [
        each for each in shown if not (each.metric.endswith(SWING_SUFFIX) and (each.evaluator, each.group) in ahead)
    ]
    # A row can be worse with no check to say so, as in a folder from before there were checks without a gate.
    # The gaps between people move together, so one check speaks for them all.
    covered = {(each.evaluator, each.metric, names.are_people(each.group) or each.group) for each in shown}
    worse = [row for row in bias if row.verdict == "worse"]
    worse = [r for r in worse if (r.evaluator, r.metric, names.are_people(r.group) or r.group) not in covered]
    unchecked = wording.strongest_checks(_as_check(row, names) for row in worse if not _loss(row) <= row.margin)
    paired = counterparts(stage.name, on_all_items(estimates), folder.estimates(BASE))
    over = {(name, after.metric.name, after.group) for name, before, after in paired if over_budget(before, after)}
    capability = [row for row in rows if row.role == "capability" and row.subset == ALL]
    return Evidence(
        names,
        record.gate.outcome if record.gate else None,
        checks,
        harms=[each for each in harms if not is_cost(each)] + unchecked,
        losses=list(filter(is_cost, shown)),
        flatter=any(map(is_cost, stage.harms)),
        bias=bias,
        fair=list(filter(is_fair, bias)),
        capability=capability,
        degraded=[row for row in capability if (row.evaluator, row.metric, row.group) in over],
    )


def _loss(row: Row) -> float:
    """How much worse a row became, given that its verdict is `worse`."""
    return float(abs(row.delta) if math.isnan(row.ideal) else abs(row.value - row.ideal) - abs(row.base - row.ideal))


def _worse_off(row: Row, names: Names) -> str:
    """Whom a worse row harms: its group or, if the gap grew in that group's favour, the other groups."""
    favours = names.metric_of(row).favours
    favoured = names.are_people(row.group) and (row.value < row.ideal if favours == "lower" else row.value > row.ideal)
    return OTHERS if favoured else str(row.group)


def _as_check(row: Row, names: Names) -> Check:
    place = {key: getattr(row, key) for key in ("evaluator", "metric", "group", "subset", "n")}
    place |= {"group": OTHERS, "against": row.group} if _worse_off(row, names) == OTHERS else {}
    harm, margin = _loss(row), row.margin if row.margin > 0 else None
    return Check(**place, harm=harm, bound=harm + (row.delta_high - row.delta_low) / 2, margin=margin, shown=True)


def _strength(row: Row) -> float:
    beyond, width = abs(row.delta) - (row.margin if row.margin > 0 else 0), row.delta_high - row.delta_low
    return float(beyond / width) if width > 0 else 0.0
