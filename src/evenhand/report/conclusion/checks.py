"""Checks in a reader's words."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from evenhand.report.conclusion.words import ECHO, MOST_NAMES, Names, amount, counted, quoted, sentences, title
from evenhand.report.formats import listed
from evenhand.report.rows import subset_name
from evenhand.stats.checks import Check
from evenhand.stats.estimate import ALL, FEWEST_UNITS
from evenhand.stats.harm_between import OTHERS
from evenhand.stats.harm_within import SCATTERED


def strongest_checks(checks: Iterable[Check]) -> list[Check]:
    """Sort checks with the failed ones first, and then by how many standard errors the harm lies beyond the margin."""

    def strength(check: Check) -> float:
        if check.harm is None or check.bound is None:
            return -math.inf
        return (check.harm - (check.margin or 0)) / max(check.bound - check.harm, 1e-12)

    return sorted(checks, key=lambda check: (check.outcome != "fail", -strength(check)))


def plainest(checks: Sequence[Check]) -> Check:
    """The strongest check, or one that shows the same kind of harm on all items, or about as much for more people."""
    kind = checks[0].evaluator, checks[0].metric, checks[0].outcome, ""
    top = next((own for own in checks if (own.evaluator, own.metric, own.outcome, own.stratum) == kind), checks[0])
    if ": " in top.group:  # a level such as "race: Black" may only echo a far larger harm to one of its groups
        place, level = (top.evaluator, top.metric, top.stratum), f" {top.group.partition(': ')[2]} "
        inside = [
            own for own in checks if (own.evaluator, own.metric, own.stratum) == place and level in f" {own.group} "
        ]
        top = next((own for own in inside if (own.harm or 0) > ECHO * (top.harm or 0)), top)
    alike = [
        each
        for each in checks
        if (each.evaluator, each.metric, each.outcome) == (top.evaluator, top.metric, top.outcome)
    ]
    near = [each for each in alike if ECHO * (each.harm or 0) >= (top.harm or 0)] or [top]
    return min(near, key=lambda each: (bool(each.stratum), ": " not in each.group))


def is_missing(check: Check) -> bool:
    """Whether it stands for a kind of figure that the run lacks."""
    return (check.evaluator, check.n) == ("no", 0)


def subject(check: Check, names: Names) -> str:
    return check.title or title(names.metric_of(check))


def size(check: Check, value: float | None, names: Names) -> str:
    """Write a check's harm, bound, margin or ceiling, with its unit."""
    scale = "%" if check.relative else check.scale or names.metric(check.evaluator, check.metric).scale
    return amount(math.nan if value is None else value, scale, like=check.harm if check.against else math.inf)


def _where(checks: Sequence[Check], names: Names) -> str:
    """The items on which these checks of one evaluator were made. Descriptors from the data may offend."""
    first, strata = checks[0], list(dict.fromkeys(each.stratum for each in checks))
    inside = listed(strata, MOST_NAMES) if all(strata) else ""
    if (
        inside
        and first.evaluator in names.folded
        and not all(each.against or each.stratum == SCATTERED for each in checks)
    ):
        inside = "descriptors that the report names"
    subset = f"{subset_name(first.subset)} items" * all(each.subset != ALL for each in checks)
    source = ", ".join(filter(None, (first.evaluator, subset))) + f", for {inside}" * bool(inside)
    return f" {first.scope}" * bool(first.scope) + f" ({source})"


def happened(check: Check, names: Names) -> str:
    """What a harm is, as a sentence with no full stop."""
    harm, what, where = size(check, check.harm, names), subject(check, names), _where([check], names)
    if not check.against:
        verb = "went past its ideal" if check.overshot else "got worse" if check.directed else "moved"
        return f"{what} {verb} by {harm}{names.whom([check.group])}{where}"
    own, other = quoted(check.group), quoted(check.against)
    if check.directed:
        return f"{own} fell behind {other} by {harm} in {what}{where}"
    return f"{what} fell by {harm} for {own}, compared with {other}{where}"


def undecided(check: Check, names: Names) -> str:
    """Why a check neither passed nor failed, as a sentence with no full stop."""
    if is_missing(check):
        return f"the run has no {check.metric} that is valid for this model"
    what = f"{subject(check, names)}{names.whom([check.group])}{_where([check], names)}"
    if check.void:
        return f"{what} cannot be judged after the change. {check.void.rstrip('.')}"
    if check.n < FEWEST_UNITS:
        return f"there are only {counted(check.n, 'independent item')} for {what}, and a decision needs {FEWEST_UNITS}"
    if check.bound is None:
        return f"{what} cannot be compared with the base"
    allowed = size(check, check.margin if check.ceiling is None else check.ceiling, names)
    return f"{what} could be worse by up to {size(check, check.bound, names)}, where a pass allows {allowed}"


def affected(checks: Sequence[Check], names: Names) -> list[str]:
    """Sentences that together name every group, and set apart those that are hit on a part of the items only."""
    whole = {(each.evaluator, each.group) for each in checks if not each.stratum}
    alike: dict[tuple[str, str, bool], list[Check]] = defaultdict(list)
    for each in checks:
        label = (
            "Treated worse" if each.against or each.role != "bias" or names.are_people(each.group) else "More biased"
        )
        label = label if each.directed else f"Now lower in {subject(each, names)}"
        vague = each.group in (ALL, OTHERS)
        if not (vague and any(own.evaluator == each.evaluator and own.group not in (ALL, OTHERS) for own in checks)):
            alike[each.evaluator, label, (each.evaluator, each.group) in whole].append(each)
    found = []
    for (_, label, _), own in alike.items():
        sizes: dict[str, float] = {}
        for each in own:
            sizes.setdefault(each.group, (each.harm or 0) / (each.margin or 1))
        if not (own[0].against or names.are_people(own[0].group)):
            found.append(f"{label}{names.whom(sizes) or ' overall'}{_where(own, names)}")
            continue
        rival = plainest(own).against
        groups = {name for name in sizes if ": " not in name}
        shared = rival and len(groups) > 1 and groups <= {each.group for each in own if each.against == rival}
        behind = f", all behind {quoted(rival)}" * bool(shared)
        found.append(f"{label}{_where(own, names)}: {names.people(sizes)}{behind}")
    return found


def explained(check: Check, names: Names) -> str:
    """A check that did not pass, in whole sentences."""
    if check.outcome != "fail" and not check.shown:
        return sentences(undecided(check, names))
    return sentences(happened(check, names), f"The margin is {size(check, check.margin, names)}")
