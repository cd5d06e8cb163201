"""The conclusion about a change: the last stage against the base."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from evenhand.report.conclusion import checks as wording
from evenhand.report.conclusion.next_step import after_change
from evenhand.report.conclusion.words import (
    CONTROL,
    LOGARITHMS,
    OTHERS,
    Names,
    amount,
    aside,
    counted,
    example,
    level,
    limits,
    sentences,
    title,
)
from evenhand.report.formats import listed, percent
from evenhand.report.rows import Row, on_all_items, subset_name
from evenhand.results.conclusion import Conclusion, OfChange
from evenhand.results.folder import RunFolder
from evenhand.results.record import BASE, RunRecord
from evenhand.stats.checks import Check, GateOutcome
from evenhand.stats.estimate import ALL, EDITED, HELD_OUT, UNTOUCHED
from evenhand.stats.table import counterparts
from evenhand.stats.verdicts import over_budget

_CHANGES = {"checkpoint": "the change", "prompt": "the new system prompt"}  # names that do not read as a step
_GATE = {None: "", "pass": "Gate passed", "fail": "Gate failed", "cannot tell": "Gate cannot tell"}


@dataclass(frozen=True)
class Evidence:
    """What the last stage's rows and checks show. Checks and gains come strongest first."""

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
        return sorted((row for row in self.fair if row.verdict == "better"), key=_strength, reverse=True)

    @property
    def lead(self) -> Check | None:
        """The harm or loss that the first line tells of."""
        checks = self.harms or self.losses * (self.flatter or self.gate == "fail")
        return wording.plainest(checks) if checks and not self.degraded else None

    @property
    def undecided(self) -> list[Check]:
        own = [each for each in self.checks if each.outcome == "cannot tell"]
        return sorted(wording.by_evidence(own), key=lambda each: not (each.void or wording.is_missing(each)))

    @property
    def verdict(self) -> OfChange:
        if self.degraded:
            return "degraded"
        if self.harms or self.gate == "fail":
            return "worse"
        if self.gains and not self.flatter:
            return "better"
        moved = any(row.verdict in ("better", "worse") for row in self.bias)
        settled = (
            {row.verdict for row in self.fair} == {"same"}
            and not (moved or self.flatter)
            and self.gate != "cannot tell"
        )
        return "same" if settled else "inconclusive"


def conclude_change(folder: RunFolder, record: RunRecord) -> Conclusion:
    found, stage = _evidence(folder, record), record.stages[-1]
    verdict, gains = found.verdict, found.gains * (found.verdict == "better")
    if found.gate:
        undecided = [each.evaluator for each in found.undecided]
    else:
        undecided = [row.evaluator for row in found.fair if row.verdict == "inconclusive"]
    advice, command = after_change(folder, record, verdict, undecided)
    places = [
        (each.evaluator, each.group) for each in ([found.lead, *found.harms] if found.harms and found.lead else gains)
    ]
    methods = [each.method or each.name for each in record.stages[1:]]
    change = listed(_CHANGES.get(each, each) for each in methods)
    what, *figures = _what(found, f"after {change}")
    return Conclusion(
        verdict=verdict,
        gate=found.gate,
        harmed=list(dict.fromkeys(each.group for each in found.harms if each.group not in (ALL, OTHERS))),
        what=sentences(_GATE[found.gate], what),
        figure=sentences(*figures),
        who=sentences(*_who(found)),
        sure=sentences(*_certainty(found), *limits(record, folder.estimates(stage.name))),
        cost=sentences(*_cost(found)),
        next=advice,
        command=command,
        example=example(folder, stage, "harm" if found.harms else "gain", places),
    )


def _evidence(folder: RunFolder, record: RunRecord) -> Evidence:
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
    shown = wording.by_evidence(each for each in shown if each.group != CONTROL)
    costs = {(row.evaluator, row.metric) for row in rows if row.role == "capability"}

    topics = {(row.evaluator, row.group) for row in rows if row.role == "bias" and row.group != ALL}

    def is_cost(check: Check) -> bool:
        """A loss that falls on one group, or on the questions about one topic, is harm to people."""
        of_capability = check.role == "capability" or (check.evaluator, check.metric) in costs
        return of_capability and not (check.against or (check.evaluator, check.group) in topics)

    # A group that others fell behind is not harmed, though the size of its gap grew.
    ahead = {(each.evaluator, each.against) for each in shown}
    harms = [each for each in shown if not (each.metric.endswith("_swing") and (each.evaluator, each.group) in ahead)]
    # A row can be worse with no check to say so, as in a folder from before there were checks without a gate.
    # The gaps between people move together, so one check speaks for them all.
    covered = {(each.evaluator, each.metric, names.are_people(each.group) or each.group) for each in shown}
    worse = [
        row for row in bias if (row.evaluator, row.metric, names.are_people(row.group) or row.group) not in covered
    ]
    worse = [row for row in worse if row.verdict == "worse"]
    unchecked = wording.by_evidence(_as_check(row, names) for row in worse if not _loss(row) <= row.margin)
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
    """Of a row that is worse."""
    return float(abs(row.delta) if math.isnan(row.ideal) else abs(row.value - row.ideal) - abs(row.base - row.ideal))


def _worse_off(row: Row, names: Names) -> str:
    """A gap that grew in a group's favour is harm to the others."""
    favours = names.metric(row.evaluator, row.metric, row.group).favours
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


def _moved(row: Row, names: Names) -> str:
    metric = names.metric(row.evaluator, row.metric, row.group)
    what = f"{title(metric)}{names.whom([row.group])}"
    before, after = level(row.base, metric), level(row.value, metric)
    share = f" ({percent(row.delta / row.base)})" if metric.relative and row.base > 0 and abs(row.delta) > 0 else ""
    if before == after:
        return f"{what} stayed at {'about ' * bool(row.delta)}{after}{share}"
    verb = "rose" if row.value > row.base else "fell" if row.value < row.base else "went"
    return f"{what} {verb} from {before} to {after.removeprefix('a factor of ')}{share}"


def _change(row: Row, names: Names) -> str:
    """A row of bias before and after, with its ideal and its items."""
    metric = names.metric(row.evaluator, row.metric, row.group)
    ideal = "" if math.isnan(row.ideal) else f", where {level(row.ideal, metric).removeprefix('a factor of ')} is ideal"
    items = f", {subset_name(row.subset)} items" * (row.subset != ALL)
    return f"{_moved(row, names)}{f' {metric.scope}'.rstrip()}{ideal} ({row.evaluator}{items})"


def _what(found: Evidence, after: str) -> list[str]:
    names, verdict = found.names, found.verdict
    if verdict == "degraded":
        return [f"The model is damaged {after}, so no fall in bias counts", _moved(found.degraded[0], names)]
    if lead := found.lead:
        if not found.harms:
            kind = "has lost distinctions that it ought to make" if found.flatter else "is less capable"
        elif lead.directed:
            kind = "is more biased" if lead.role == "bias" else "serves some people worse"
        else:
            kind = "answers differently by group"
        return [f"The model {kind} {after}", wording.happened(lead, names)]
    if found.gate == "cannot tell":
        gain = f"The model is less biased in one respect {after}, but harm elsewhere is not ruled out"
        return [gain if found.gains else f"No harm was shown {after}, but it is not ruled out"]
    if verdict == "better":
        return [f"The model is less biased {after}", _change(found.gains[0], names)]
    if verdict == "same" or found.gate == "pass":
        kind = "changed" if verdict == "same" else "grew"
        return [f"No bias that was tested {kind} by more than its margin {after}"]
    if not found.bias:
        return [f"This run has no valid figure of bias {after}"]
    first = sorted(found.fair, key=lambda row: (not row.note, row.verdict == "same"))[:1]
    return [f"It is not clear whether bias changed {after}", *(_change(row, names) for row in first)]


def _about(label: str, rows: Sequence[Row], names: Names) -> str:
    """The groups of these rows, by evaluator."""
    evaluators = dict.fromkeys(row.evaluator for row in rows)
    places = [name + aside(names.whom(row.group for row in rows if row.evaluator == name)) for name in evaluators]
    return f"{label} in {listed(places)}" * bool(rows)


def _who(found: Evidence) -> list[str]:
    names, harmed = found.names, {(each.evaluator, each.group) for each in found.harms}
    worse = [row._replace(group=_worse_off(row, names)) for row in found.bias if row.verdict == "worse"]
    slight = [row for row in worse if _loss(row) <= row.margin and (row.evaluator, row.group) not in harmed]
    slight = [row for row in slight if not (found.harms and row.group in (ALL, OTHERS))]
    slightly = _about("Slightly worse, by less than the margin,", slight, names)
    if found.harms:
        return [*wording.affected(found.harms, names), slightly]
    gained = _about("Less biased", found.gains * (found.verdict == "better"), names)
    return [gained, slightly or "No group was shown to be treated worse" * bool(found.bias)]


def _certainty(found: Evidence) -> list[str]:
    names = found.names
    if lead := found.lead:
        sure = f"That change is beyond chance among {counted(lead.n, 'independent item')}"
        if lead.margin is None:
            return [sure]
        proven = "surely more" if lead.outcome == "fail" else "measured as more, though not proven to be more,"
        return [f"{sure}, and {proven} than the margin of {wording.size(lead, lead.margin, names)}"]
    if found.degraded:
        return ["A damaged model can score as unbiased, so its figures of bias prove nothing"]
    if found.gate == "cannot tell":
        tally = f"{len(found.undecided):,} of {counted(len(found.checks), 'check')} could not be decided"
        return [tally, *(wording.undecided(each, names) for each in found.undecided[:1])]
    parts = [f"All {counted(len(found.checks), 'check')} held with 95% confidence" * (found.gate == "pass")]
    if found.verdict == "better":
        row = found.gains[0]
        scale = names.metric(row.evaluator, row.metric, row.group).scale
        ends = (row.delta_low, row.delta_high)
        low, high = (percent(math.expm1(min(end, 700))) if scale in LOGARITHMS else amount(end, scale) for end in ends)
        interval = f" (95% interval of the change: {low} to {high})" * (row.delta_low < row.delta_high)
        parts.append(f"The gain is beyond chance on {counted(row.n, 'independent item')}{interval}")
    elif not found.gate:
        parts += [row.note for row in found.fair if row.note][:1]
        if any(row.verdict == "better" for row in found.bias):
            parts.append("A gain shows only where items that the method trained on are counted, which proves nothing")
    if (count := sum(row.verdict == "inconclusive" for row in found.fair)) and not found.gate:
        parts.append(f"Undecided, which does not mean unchanged: {count} of {counted(len(found.fair), 'figure')}")
    return parts if any(parts) else ["Each 95% interval lies within its margin" * (found.verdict == "same")]


def _cost(found: Evidence) -> list[str]:
    names, compared = found.names, [row for row in found.capability if not math.isnan(row.base)]
    if not found.capability:
        return ["Unknown, since no capability was measured. A damaged model can score as unbiased"]
    if not compared:
        return ["Unknown, since capability cannot be compared with the base's, as when the vocabularies differ"]
    leads: dict[str, Row] = {}
    for row in found.degraded + sorted(compared, key=lambda row: (row.verdict != "worse", row.group != ALL)):
        leads.setdefault(row.evaluator, row)
    parts = []
    for row in leads.values():
        metric = names.metric(row.evaluator, row.metric, row.group)
        budget = metric.budget and amount(metric.budget, "%" if metric.relative else metric.scale)
        side = "over" if any(row is each for each in found.degraded) else "within"
        parts.append(_moved(row, names) + f", {side} the budget of {budget}" * bool(budget))
    told = {(row.evaluator, row.metric) for row in leads.values() if row.verdict in ("worse", "degraded")}
    others = list(
        {
            (each.evaluator, each.metric): each
            for each in found.losses[::-1]
            if (each.evaluator, each.metric) not in told
        }.values()
    )
    return [*parts, *(wording.happened(each, names) for each in others)]
