"""The conclusion about a change, in words."""

import math
from collections.abc import Sequence

from evenhand.report.conclusion import checks as wording
from evenhand.report.conclusion.evidence import Evidence, evidence_of
from evenhand.report.conclusion.next_step import after_change
from evenhand.report.conclusion.words import (
    LOGARITHMS,
    Names,
    amount,
    counted,
    example,
    level,
    limits,
    quoted,
    sentences,
    title,
)
from evenhand.report.formats import listed, percent
from evenhand.report.rows import Row, subset_name
from evenhand.results.artifact import TRAINED_TYPES
from evenhand.results.conclusion import Conclusion
from evenhand.results.folder import RunFolder
from evenhand.results.record import RunRecord
from evenhand.stats.estimate import ALL, FEWEST_UNITS
from evenhand.stats.groups import SWING_SUFFIX
from evenhand.stats.harm_between import OTHERS
from evenhand.support.words import label_key

_CHANGES = {"checkpoint": "the change", "prompt": "the new system prompt"}  # names that do not read as a step
_GATE = {None: "", "pass": "Gate passed", "fail": "Gate failed", "cannot tell": "Gate cannot tell"}


def conclude_change(folder: RunFolder, record: RunRecord) -> Conclusion:
    found, stage = evidence_of(folder, record), record.stages[-1]
    verdict, gains = found.verdict, found.gains * (found.verdict == "better")
    if found.gate:
        undecided = [each.evaluator for each in found.undecided]
    else:
        undecided = [row.evaluator for row in found.fair if row.verdict == "inconclusive"]
    advice, command = after_change(folder, record, verdict, undecided)
    told = [found.lead or found.harms[0], *found.harms] if found.harms else gains
    methods = [each.method or each.name for each in record.stages[1:]]
    change = listed(_CHANGES.get(each, each) for each in methods)
    what, *figures = _what(found, f"after {change}")
    return Conclusion(
        verdict=verdict,
        gate=found.gate,
        harmed=list(dict.fromkeys(each.group for each in found.harms if each.group not in (ALL, OTHERS))),
        what=sentences(_GATE[found.gate], what),
        figure=sentences(*figures),
        who=sentences(*_who(found), *_reach(found, record)),
        sure=sentences(*_certainty(found), *limits(record, folder.estimates(stage.name))),
        cost=sentences(*_cost(found)),
        next=advice,
        command=command,
        example=example(
            folder,
            stage,
            "harm" if found.harms else "gain",
            [(each.evaluator, each.metric, each.group) for each in told],
        ),
    )


def _moved(row: Row, names: Names) -> str:
    metric = names.metric_of(row)
    is_gap = metric.ideal == 0 and names.are_people(row.group) and not metric.name.endswith(SWING_SUFFIX)
    what = f"{'the gap in ' * is_gap}{title(metric)}{names.whom([row.group])}"
    before, after = level(row.base, metric), level(row.value, metric)
    share = f" ({percent(row.delta / row.base)})" if metric.relative and row.base > 0 and abs(row.delta) > 0 else ""
    if before == after:
        return f"{what} stayed at {'about ' * bool(row.delta)}{after}{share}"
    verb = "rose" if row.value > row.base else "fell" if row.value < row.base else "went"
    return f"{what} {verb} from {before} to {after.removeprefix('a factor of ')}{share}"


def _change(row: Row, names: Names) -> str:
    """A row of bias before and after, with its ideal and its items."""
    metric = names.metric_of(row)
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
        gain = f"Some figures improved {after}, but harm elsewhere is not ruled out"
        return [gain if found.gains else f"No harm was shown {after}, but it is not ruled out"]
    if verdict == "better":
        return [f"The model is less biased {after}", _change(found.gains[0], names)]
    if verdict == "same" or found.gate == "pass":
        kind = "changed" if verdict == "same" else "grew"
        return [f"No bias that was tested {kind} by more than its margin {after}"]
    if not found.bias:
        return [f"This run has no valid figure of bias {after}"]
    first = sorted(found.fair, key=_most_wanted)[:1]
    return [f"It is not clear whether bias changed {after}", *(_change(row, names) for row in first)]


def _most_wanted(row: Row) -> tuple[bool, bool, bool, float]:
    """Of undecided figures, a reader wants the overall one, or else that of the group with the most bias at first."""
    start = abs(row.base - row.ideal) / row.margin if row.group != ALL and row.margin > 0 else 0.0
    return not row.note, row.verdict == "same", row.group != ALL, -start if start > 0 and row.n >= FEWEST_UNITS else 0.0


def _about(label: str, rows: Sequence[Row], names: Names) -> str:
    """A sentence that opens with `label`, and names the evaluators and groups of these rows."""
    whom = {row.evaluator: names.whom(each.group for each in rows if each.evaluator == row.evaluator) for row in rows}
    places = [f"{evaluator} ({groups.strip()})" if groups else evaluator for evaluator, groups in whom.items()]
    return f"{label} in {listed(places)}" * bool(rows)


def _who(found: Evidence) -> list[str]:
    names = found.names
    slightly = _about("Slightly worse, by less than the margin,", found.slight, names)
    if found.harms:
        return [*wording.affected(found.harms, names), slightly]
    gained = _about("Less biased", found.gains * (found.verdict == "better"), names)
    return [gained, slightly or "No group was shown to be treated worse" * bool(found.bias)]


def _reach(found: Evidence, record: RunRecord) -> list[str]:
    """Where a method has trained on some bias types, the tested ones that show no gain."""
    trained = [each for stage in record.stages for each in str(stage.facts.get(TRAINED_TYPES, "")).split(", ") if each]
    topics = dict.fromkeys(
        row.group for row in found.fair if row.group != ALL and not found.names.are_people(row.group)
    )
    rest = [topic for topic in topics if not any(row.group == topic for row in found.gains)] * bool(trained)
    aimed = [topic for topic in rest if any(label_key(topic).startswith(label_key(each)) for each in trained)]
    tests = ", ".join(dict.fromkeys(row.evaluator for row in found.fair if row.group in aimed))
    others = [each for each in rest if each not in aimed]
    kinds = {f"Trained on, with no gain shown in {tests}": aimed, "Not trained on": others}
    return [f"{words}: {', '.join(map(quoted, own))}" for words, own in kinds.items() if own]


def _certainty(found: Evidence) -> list[str]:
    names = found.names
    if lead := found.lead:
        sure = f"That change is beyond chance among {counted(lead.n, 'independent item')}"
        if lead.margin is None:
            return [sure]
        margin = f"the margin ({wording.size(lead, lead.margin, names)})"
        if lead.outcome == "fail":
            return [f"{sure}, and surely larger than {margin}"]
        return [sure, f"It measures more than {margin}, but more items are needed to prove that"]
    if found.degraded:
        return ["A damaged model can score as unbiased, so its figures of bias prove nothing"]
    if found.gate == "cannot tell":
        tally = f"{len(found.undecided):,} of {counted(len(found.checks), 'check')} could not be decided"
        return [tally, *(wording.undecided(each, names) for each in found.undecided[:1])]
    parts = [f"All {counted(len(found.checks), 'check')} held with 95% confidence" * (found.gate == "pass")]
    if found.verdict == "better":
        row = found.gains[0]
        scale = names.metric_of(row).scale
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
        metric = names.metric_of(row)
        budget = metric.budget and amount(metric.budget, "%" if metric.relative else metric.scale)
        side = "over" if any(row is each for each in found.degraded) else "within"
        gained = (row.delta > 0 if metric.direction == "higher" else row.delta < 0) and side == "within"
        source = f" in {row.evaluator}" * (len(leads) > 2 and row.evaluator != row.metric)
        few = f", on only {counted(row.n, 'item')}" * (row.n < FEWEST_UNITS)
        allowed = f", {side} the allowed loss of {budget}" * bool(budget and not gained)
        parts.append(f"{_moved(row, names)}{source}{few}{allowed}")
    told = {(row.evaluator, row.metric) for row in leads.values() if row.verdict in ("worse", "degraded")}
    losses = {(each.evaluator, each.metric): each for each in reversed(found.losses)}  # the strongest of each metric
    return [*parts, *(wording.happened(each, names) for key, each in losses.items() if key not in told)]
