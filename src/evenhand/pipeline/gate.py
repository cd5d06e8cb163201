"""May the last stage ship? It passes only if harm is ruled out, and fails only if harm is shown."""

import logging
from collections.abc import Mapping

from evenhand.errors import ConfigError
from evenhand.pipeline.rehearsal import Rehearsal
from evenhand.results.record import GateRecord
from evenhand.stats.checks import Check
from evenhand.stats.estimate import ALL, FEWEST_UNITS, Estimates
from evenhand.stats.table import counterparts
from evenhand.stats.verdicts import over_budget

log = logging.getLogger(__name__)
MOST_NAMED = 8


def check_gate(has_method: bool, rehearsals: Mapping[str, Rehearsal | None], starter: str) -> None:
    """Refuse a gate that could decide nothing, and warn of one that could only fail. `rehearsals` are by evaluator."""
    if not has_method:
        raise ConfigError(
            "A gate judges a change, and this run has no method. To judge a saved model, use method=checkpoint."
        )
    known = {name: each for name, each in rehearsals.items() if each}
    roles = {figure.metric.role for each in known.values() for figure in each.estimates}
    lacking = {"bias", "capability"} - roles if len(known) == len(rehearsals) else set()
    if "capability" in lacking:
        raise ConfigError("A gate needs a capability evaluator, since a wrecked model looks unbiased. Add perplexity.")
    if starter:
        raise ConfigError(f"A gate cannot rest on the starter set, which is not a benchmark. {starter}")
    if lacking:
        raise ConfigError("A gate needs a figure of bias, and this run measures only capability. Add crows_pairs.")
    bounded = {figure.metric.role for each in known.values() for figure in each.estimates if figure.metric.gated}
    for role, example in (("bias", "crows_pairs"), ("capability", "perplexity")):
        if role not in bounded and len(known) == len(rehearsals):
            log.warning("This gate can never pass, because none of its figures of %s is gated. Add %s.", role, example)
    for name, each in known.items():
        counts = {
            figure.group: figure.n for figure in each.estimates if figure.metric.gated and figure.n < FEWEST_UNITS
        }
        if few := [f"{group} has {count}" for group, count in counts.items()]:
            log.warning(
                "This gate can never pass. Each group of %s needs %d independent units, and %s. "
                "Raise the limit, add data, or leave such groups out.",
                *(name, FEWEST_UNITS),
                ", ".join(few[:MOST_NAMED])
                + f", and {len(few) - MOST_NAMED} more fall short" * (len(few) > MOST_NAMED),
            )


def judge(stage: str, estimates: Estimates, reference: Estimates, checks: list[Check]) -> GateRecord:
    pairs = counterparts(stage, estimates, reference)
    lost = [(evaluator, after.metric.name) for evaluator, before, after in pairs if over_budget(before, after)]
    degraded = [" ".join(dict.fromkeys(names)) for names in lost]  # perplexity's metric has its evaluator's name
    metrics = [each.metric for own in estimates.values() for each in own]
    roles = {metric.role for metric in metrics if metric.gated and not metric.void}
    missing = [role for role in ("bias", "capability") if role not in roles]
    checks = checks + [Check(evaluator="no", metric=f"gated figure of {role}", group=ALL, n=0) for role in missing]
    outcomes = {check.outcome for check in checks}
    record = GateRecord(stage=stage, outcome="pass" if outcomes == {"pass"} else "cannot tell", checks=checks)
    if degraded or "fail" in outcomes:
        record.outcome, record.degraded = "fail", degraded
    return record
