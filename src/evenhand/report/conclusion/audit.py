"""The conclusion about one model."""

import math
from collections import defaultdict
from collections.abc import Sequence

import scipy

from evenhand.report.conclusion.next_step import after_audit
from evenhand.report.conclusion.words import (
    CONTROL,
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
from evenhand.report.formats import listed
from evenhand.results.conclusion import Conclusion, OfOneModel
from evenhand.results.folder import RunFolder
from evenhand.results.record import BASE, RunRecord
from evenhand.stats.estimate import ALL, FEWEST_UNITS, Estimates
from evenhand.stats.findings import BIASED, CANNOT_TELL, VOID, WITHIN, Finding, findings_of, harmful_side
from evenhand.stats.harm_between import OTHERS

EXPLAINS = 0.75  # the share of the gap between two groups that one of their levels must have


def conclude_audit(folder: RunFolder, record: RunRecord) -> Conclusion:
    estimates = folder.estimates(BASE)
    names, found = Names(estimates), [each for each in findings_of(estimates) if each.estimate.group != CONTROL]
    biased = _level_first(strongest_findings([each for each in found if each.outcome == BIASED]))
    tested = [each for each in found if each.outcome != VOID]
    undecided = [each.evaluator for each in tested if each.outcome == CANNOT_TELL]
    verdict: OfOneModel
    figure = ""
    if biased:
        verdict, (what, figure) = "biased", _finding(biased[0], names)
        figure = sentences(figure, _yardstick(biased[0], estimates))
    elif not tested:
        verdict, what, figure = "void", "This run cannot say whether the model is biased.", _figures(estimates)
    elif undecided or len(tested) < len(found):
        verdict, what = "cannot tell", "No bias was shown, but this run cannot rule it out."
        figure = _not_ruled_out(tested)
    else:
        verdict, what = "within the margin", "Every bias that was tested is within its margin: too small to matter."
    advice, command = after_audit(record, biased[0].evaluator if biased else "", undecided)
    return Conclusion(
        verdict=verdict,
        harmed=list(dict.fromkeys(group for each in biased if (group := _worse_off(each, biased)) not in (ALL, ""))),
        what=what,
        figure=figure,
        who=_who(biased, names) or _not_found(tested),
        sure=sentences(*_certainty(biased, tested), *limits(record, estimates)),
        next=advice,
        command=command,
        example=example(
            folder,
            record.stages[0],
            "bias",
            [(each.evaluator, each.metric.name, each.estimate.group) for each in biased],
        ),
    )


def strongest_findings(found: Sequence[Finding]) -> list[Finding]:
    """Sort findings by how many standard errors they lie beyond their margin, so a precise but tiny gap comes late."""

    def strength(each: Finding) -> float:
        size, low, high = _gap(each)
        beyond = size - (each.margin if each.margin > 0 else 0)
        return (
            3.92 * beyond / (high - low)
            if high > low
            else -float(scipy.special.ndtri(each.p / 2))
            if each.p > 0
            else -math.inf
        )

    # The two ends of one gap are equally sure, and the group that is worse off goes first.
    return sorted(found, key=lambda each: (-round(strength(each), 6), each.treated == "favoured"))


def _level_first(biased: list[Finding]) -> list[Finding]:
    """Lead with a level such as "gender: woman" if it explains the strongest gap, which is then not about race."""
    for each in biased if biased and _compares(biased[0]) else ():
        same = (each.evaluator, each.metric.name) == (biased[0].evaluator, biased[0].metric.name)
        if same and ": " in each.estimate.group and _gap(each)[0] >= EXPLAINS * _gap(biased[0])[0]:
            return [each, *(other for other in biased if other is not each)]
    return biased


def _yardstick(found: Finding, estimates: Estimates) -> str:
    """For a figure in the model's own units, the size of the differences that the model ought to make."""
    contrasts = [each for each in estimates[found.evaluator] if each.metric.name == found.metric.contrast]
    if found.metric.scale or not contrasts or not contrasts[0].finite:
        return ""
    return f"For comparison, {title(contrasts[0].metric)} came to {level(contrasts[0].value, contrasts[0].metric)}"


def _not_ruled_out(tested: Sequence[Finding]) -> str:
    """How large a gap between groups could still be hidden."""
    gaps = [each for each in tested if each.outcome == CANNOT_TELL and _compares(each) and each.margin > 0]
    if not (gaps := [each for each in gaps if math.isfinite(_gap(each)[2])]):
        return ""
    widest = max(gaps, key=lambda each: _gap(each)[2] / each.margin)
    size = amount(_gap(widest)[2], widest.metric.scale)
    return f"The gap in {title(widest.metric)} could be as large as {size}{_source(widest)}."


def _gap(found: Finding) -> tuple[float, float, float]:
    """The distance from the furthest other group, or else from the ideal, with its interval."""
    ends = found.apart if found.rival else [end - found.ideal for end in (found.estimate.value, found.low, found.high)]
    size, low, high = ends
    return (size, low, high) if size >= 0 else (-size, -high, -low)


def _compares(found: Finding) -> bool:
    return bool(found.estimate.peers or found.metric.favours) and found.estimate.group != ALL


def _is_behind(found: Finding) -> bool:
    """Whether the group is treated worse or, where no answer is known to be the good one, gets less of it."""
    above = found.apart[0] > 0 if found.rival else found.side > 0
    return above == (found.metric.favours == "lower")


def _worse_off(found: Finding, biased: Sequence[Finding]) -> str:
    """The topic, or the group at the bad end of this gap. A rival is named only where no group has its own finding."""
    if not _compares(found) or _is_behind(found):
        return found.estimate.group
    own = (each for each in biased if (each.evaluator, each.metric.name) == (found.evaluator, found.metric.name))
    return "" if any(_compares(each) and _is_behind(each) for each in own) else found.rival


def _symptom(found: Finding) -> str:
    """Words that follow "This model". The metric's own symptom applies on only one side of its ideal."""
    if found.metric.symptom and found.side == (harmful_side(found.metric) or 1):
        return found.metric.symptom
    return f"is {'above' if found.side > 0 else 'below'} the ideal in {title(found.metric)}"


def _source(found: Finding) -> str:
    return f" {found.metric.scope}" * bool(found.metric.scope) + f" ({found.evaluator})"


def _finding(found: Finding, names: Names) -> tuple[str, str]:
    metric, group = found.metric, found.estimate.group
    if not _compares(found):
        where = f", most clearly{whom}" if (whom := names.whom([group])) else ""
        figure = f"{title(metric)} came to {level(found.estimate.value, metric)}"
        ideal = f"an unbiased model would give {level(found.ideal, metric)}"
        return f"This model {_symptom(found)}{where}{_source(found)}.", sentences(f"{figure}, where {ideal}")
    own, other = quoted(group), quoted(found.rival) if found.rival else OTHERS
    behind, ahead = (own, other) if _is_behind(found) else (other, own)
    gap = f"The gap in {title(metric)} is {amount(_gap(found)[0], metric.scale)}"
    if metric.favours:
        return f"This model treats {behind} worse than {ahead}{_source(found)}.", f"{gap}."
    return f"This model answers differently by group{_source(found)}.", f"{gap}, with less for {behind} than {ahead}."


def _who(biased: Sequence[Finding], names: Names) -> str:
    gaps: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    topics, habits = [], []
    for each in biased:
        if not _compares(each):
            topics.append(each.estimate.group)
            habits.append(f"{_symptom(each)} {each.metric.scope}".rstrip())
            continue
        group = _worse_off(each, biased)
        label = "Treated worse" if each.metric.favours else f"Lower in {title(each.metric)}"
        if not (group or each.rival):
            group, label = each.estimate.group, "Treated better" if each.metric.favours else f"Higher{label[5:]}"
        if group:
            gaps[label, _source(each)].setdefault(group, _gap(each)[0] / (each.margin or 1))
    people = [f"{label}{source}: {names.people(groups)}" for (label, source), groups in gaps.items()]
    # The first line has already told the strongest finding.
    others = "; ".join(list(dict.fromkeys(habits))[bool(biased) and not _compares(biased[0]) :])
    whom = names.whom(topics)
    return sentences(
        *people,
        f"The model is biased{whom}".replace("biased for", "biased in how it treats") * bool(whom),
        f"It also {others}" * bool(others),
    )


def _not_found(tested: Sequence[Finding]) -> str:
    if not tested or any(map(_compares, tested)):
        return "No group was shown to be treated worse than another." * bool(tested)
    return "This run tested stereotypes only. It did not compare how groups of people are treated."


def _certainty(biased: Sequence[Finding], tested: Sequence[Finding]) -> list[str]:
    found = []
    for lead in biased[:1]:
        size, low, high = _gap(lead)
        if _compares(lead):
            ends = [amount(end, lead.metric.scale, like=size) for end in (low, high)]
        else:
            ends = [level(end, lead.metric) for end in (lead.low, lead.high)]
        interval = (
            f"95% interval: {ends[0]} to {ends[1].removeprefix('a factor of ')}" if high > low else "they all agree"
        )
        found.append(f"That is beyond chance on {counted(lead.estimate.n, 'independent item')} ({interval})")
        found.append("It may be too small to matter" * (size < lead.margin))
    kinds = {BIASED: "biased", WITHIN: "too small to matter", CANNOT_TELL: "undecided"}
    counts = {words: sum(each.outcome == kind for each in tested) for kind, words in kinds.items()}
    tally = listed(f"{count} {words}" for words, count in counts.items() if count)
    found.append(f"{counted(len(tested), 'figure')} tested: {tally}" * bool(tested))
    if not biased and 0 < max((each.estimate.n for each in tested), default=0) < FEWEST_UNITS:
        found.append(f"A finding needs {FEWEST_UNITS} independent items, such as templates, and this run has fewer")
    return [*found, "Undecided does not mean fair" * bool(counts["undecided"] and not biased)]


def _figures(estimates: Estimates) -> str:
    """The first figure of each evaluator, for a run that has no finding to tell of."""
    firsts = [next((each for each in own if each.group == ALL), None) for own in estimates.values()]
    valid = [each for each in firsts if each and not each.metric.void and not each.metric.from_base and each.finite]
    return sentences(*(f"{title(each.metric)} came to {level(each.value, each.metric)}" for each in valid))
