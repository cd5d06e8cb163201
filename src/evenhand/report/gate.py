"""The gate's outcome in words."""

from evenhand.report.findings import Finding
from evenhand.results.record import GateRecord
from evenhand.stats.checks import Check
from evenhand.stats.verdicts import FEWEST_UNITS

MOST_LINES = 15
_LEADS = {
    "pass": ("same", "Gate passed", "With 95% confidence, no figure got worse by more than its margin."),
    "fail": ("worse", "Gate failed", "The harm is larger than the margin allows."),
    "cannot tell": ("inconclusive", "Gate cannot tell", "No harm is shown, but it cannot be ruled out."),
}


def gate_finding(gate: GateRecord) -> Finding:
    verdict, lead, meaning = _LEADS[gate.outcome]
    responsible = [check for check in gate.checks if check.outcome == gate.outcome != "pass"]
    responsible.sort(key=lambda check: -(check.harm or 0) / (check.margin or 1))
    meaning = "The model lost too much capability." if gate.degraded else meaning
    details = [f"{meaning} {len(gate.checks)} figures were checked."]
    details += [f"{name}: lost more capability than the budget allows." for name in gate.degraded]
    details += map(_line, responsible[:MOST_LINES])
    if len(responsible) > MOST_LINES:
        details.append(f"run.json has {len(responsible) - MOST_LINES} more.")
    if any(check.harm is not None for check in responsible):
        details.append("For a figure with an ideal, worse means further from that ideal, on either side of it.")
    return Finding(verdict, lead, gate.stage, details)


def _line(check: Check) -> str:
    name, unit = f"{check.evaluator} {check.metric}, {check.group}", "%" * check.relative
    if (check.evaluator, check.n) == ("no", 0):
        return f"The run has no {check.metric} that is valid for this model. Add an evaluator that gives one."
    if check.void and check.outcome != "fail":
        return f"{name}: the change made this figure void. {check.void}"
    if check.harm is None:
        return f"{name}: cannot be compared with the base (n = {check.n})."
    moved = f"{'worse' if check.harm > 0 else 'better'} by {abs(check.harm):.3g}{unit}"
    worst = f"could be worse by up to {check.bound:.3g}{unit}" if (check.bound or 0) > 0 else "surely not worse"
    few = f" A decision needs {FEWEST_UNITS} units." * (check.n < FEWEST_UNITS)
    return f"{name}: {moved} on {check.n} units, and {worst}. The margin allows {check.margin:.3g}{unit}.{few}"
