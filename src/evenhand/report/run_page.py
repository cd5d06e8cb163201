"""The content of one run's `report.html`."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from evenhand.report.comparison.curves import Curves, curves
from evenhand.report.comparison.filing import file_figures
from evenhand.report.comparison.runs import read_run
from evenhand.report.comparison.seeds import results
from evenhand.report.conclusion import conclusion_of
from evenhand.report.conclusion.audit import strongest_findings
from evenhand.report.conclusion.checks import explained, strongest_checks
from evenhand.report.conclusion.words import Names
from evenhand.report.formats import title_of
from evenhand.report.page import render, with_provenance
from evenhand.report.plots import MOST_RANKED, artifact_plots, block_plot, ranking_plot
from evenhand.report.rows import Block, blocks, is_silent, on_all_items, telling_rows
from evenhand.report.style import Picture, house_style, picture
from evenhand.report.tables import (
    EVERYTHING,
    VALUES,
    VERDICTS,
    Table,
    findings_table,
    frame_table,
    metric_note,
    metric_table,
)
from evenhand.report.terminal import tone
from evenhand.results.artifact import Artifact
from evenhand.results.folder import RunFolder
from evenhand.results.record import BASE, RunRecord
from evenhand.stats import tabulate
from evenhand.stats.estimate import Estimates
from evenhand.stats.findings import BIASED, VOID, Finding, findings_of
from evenhand.support.files import write_text

MOST_ROWS = 100


@dataclass(frozen=True)
class StageView:
    name: str
    summary: Table
    pictures: list[Picture]
    full: Table


@dataclass(frozen=True)
class AuditView:
    ranking: Picture | None
    table: Table


def write_run_page(folder: RunFolder) -> None:
    record, conclusion = folder.record(), conclusion_of(folder)
    metrics = folder.metrics()
    estimates = {name: folder.estimates(name) for name in metrics["stage"].unique()}
    measured = {name: blocks(metrics[metrics["stage"] == name], each) for name, each in estimates.items()}
    base = measured.pop(BASE, [])
    with house_style():
        stages = [_stage(name, each, estimates[name], EVERYTHING) for name, each in measured.items()]
        page = render(
            "run.html",
            record=record,
            summary=_summary(record, list(estimates.get(BASE, {}))),
            stages=stages,
            conclusion=conclusion,
            tone=tone(conclusion),
            checks=_checks(record, estimates),
            base=_stage(BASE, base, estimates[BASE], VALUES, plots=not stages) if base else None,
            audit=_audit(estimates[BASE]) if BASE in estimates else None,
            curves=_curves(folder, estimates),
            curves_caption=Curves.caption,
            links=_links(record, estimates),
            most_rows=MOST_ROWS,
            methods=[
                (stage, list(map(_artifact, folder.artifacts(stage))))
                for stage in record.stages
                if stage.name != BASE or stage.artifacts
            ],
        )
    write_text(folder.report_file, with_provenance(page, record))


def _summary(record: RunRecord, evaluators: list[str]) -> str:
    named = {stage.name: stage.facts.get("Adapter") or stage.facts.get("Model") for stage in record.stages[1:]}
    methods = [f"{name} ({other})" if other else name for name, other in named.items()]
    parts = [record.model.name_or_path]
    if methods:
        parts.append("changed by " + ", then ".join(methods))
    if evaluators:
        parts.append("measured with " + ", ".join(evaluators))
    dataset = record.config.get("dataset")
    name = dataset.get("name") if isinstance(dataset, dict) else dataset
    if name and record.dataset_used:
        parts.append(f"dataset {name}")
    if "seed" in record.config:
        parts.append(f"seed {record.config['seed']}")
    return " · ".join(parts)


def _stage(name: str, stage: list[Block], estimates: Estimates, fields: Sequence[str], plots: bool = True) -> StageView:
    plotted = _worth_a_plot(stage) if plots else []
    pictures = [picture(block_plot(block, estimates), block.title, block.protocol) for block in plotted]
    summary = metric_table(stage, VERDICTS, telling_rows, lambda block: metric_note(block.ideal))
    return StageView(name, summary, pictures, metric_table(stage, fields))


def _checks(record: RunRecord, estimates: Mapping[str, Estimates]) -> list[str]:
    """The last stage's harms, and the gate's other checks that did not pass."""
    if not record.stages or record.stages[-1].name not in estimates:
        return []
    names = Names(estimates[record.stages[-1].name])
    names.folded.clear()  # the whole list is folded
    checks = [each for each in record.gate.checks if each.outcome != "pass"] if record.gate else record.stages[-1].harms
    return [explained(each, names) for each in strongest_checks(checks)]


def _audit(estimates: Estimates) -> AuditView:
    """The table of all findings, and a plot of the metric with the strongest evidence of bias in several groups."""
    found, by_metric = findings_of(estimates), defaultdict[tuple[str, str], list[Finding]](list)
    for each in found:
        by_metric[each.evaluator, each.metric.name].append(each)
    table = findings_table(by_metric.values())
    valid = strongest_findings([each for each in found if each.outcome != VOID])
    valid.sort(key=lambda each: (each.outcome != BIASED, len(by_metric[each.evaluator, each.metric.name]) == 1))
    if not valid:
        return AuditView(None, table)
    key = valid[0].evaluator, valid[0].metric.name
    ranked = [each for each in by_metric[key] if each.outcome != VOID]
    caption = f"{valid[0].metric.meaning} Lines are 95% intervals, and the grey band is the margin."
    if len(ranked) > MOST_RANKED:
        caption += f" These are the first and last {MOST_RANKED // 2} of {len(ranked)} groups."
    return AuditView(picture(ranking_plot(ranked), title_of(*key), caption), table)


def _curves(folder: RunFolder, estimates: Mapping[str, Estimates]) -> list[Picture]:
    metrics = (each.metric for figures in estimates.get(BASE, {}).values() for each in figures)
    if not any("." in stage for stage in estimates) and not any(metric.curve for metric in metrics):
        return []
    observations, _ = file_figures([read_run(folder.path, "")])
    return [picture(each.draw(), each.title, " ") for each in curves(results(observations))]


def _worth_a_plot(stage: list[Block]) -> list[Block]:
    least = {"bias": 1, "capability": 2}
    return [block for block in stage if block.role in least and len(block.main_rows()) >= least[block.role]]


def _links(record: RunRecord, estimates: Mapping[str, Estimates]) -> list[tuple[str, str, Table]]:
    """Each stage of a chain against the one before. The first is left out: for it, that is the base."""
    links = []
    for before, after in itertools.pairwise(stage.name for stage in record.stages):
        if before != BASE and before in estimates and after in estimates:
            rows = tabulate(after, on_all_items(estimates[after]), on_all_items(estimates[before]))
            shown = [block for block in blocks(rows, estimates[after]) if not all(map(is_silent, block.rows))]
            links.append((after, before, metric_table(shown, VERDICTS, Block.main_rows)))
    return links


def _artifact(artifact: Artifact) -> tuple[Artifact, list[Picture], Table]:
    pictures = [picture(figure, plot.y_label) for plot, figure in artifact_plots(artifact)]
    return artifact, pictures, frame_table(artifact.table.head(MOST_ROWS))
