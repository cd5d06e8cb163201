"""The content of one run's `report.html`."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from evenhand.report.comparison.cells import file_figures
from evenhand.report.comparison.curves import Curves, curves
from evenhand.report.comparison.runs import read_run
from evenhand.report.comparison.seeds import results
from evenhand.report.conclusion import conclusion_of
from evenhand.report.conclusion.audit import by_evidence
from evenhand.report.conclusion.checks import by_evidence as checks_by_evidence
from evenhand.report.conclusion.checks import explained
from evenhand.report.conclusion.words import Names
from evenhand.report.formats import title_of
from evenhand.report.page import render
from evenhand.report.plots import MOST_RANKED, artifact_plot, block_plot, ranking_plot, value_plot
from evenhand.report.provenance import with_provenance
from evenhand.report.rows import Block, Row, blocks, on_all_items, telling_rows
from evenhand.report.style import Picture, house_style, picture
from evenhand.report.tables import EVERYTHING, VALUES, VERDICTS, Table, findings_table, frame_table, metric_table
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
class BaseView:
    pictures: list[Picture]
    full: Table


@dataclass(frozen=True)
class AuditView:
    ranking: Picture | None
    table: Table


@dataclass(frozen=True)
class ArtifactView:
    artifact: Artifact
    pictures: list[Picture]
    table: Table
    shown: int
    file: str


def write_run_page(folder: RunFolder) -> None:
    record, conclusion = folder.record(), conclusion_of(folder)
    metrics = folder.metrics()
    estimates = {name: folder.estimates(name) for name in metrics["stage"].unique()}
    measured = {name: blocks(metrics[metrics["stage"] == name], each) for name, each in estimates.items()}
    base = measured.pop(BASE, [])
    with house_style():
        stages = [_stage(name, each, estimates[name]) for name, each in measured.items()]
        page = render(
            "run.html",
            record=record,
            summary=_summary(record, list(estimates.get(BASE, {}))),
            stages=stages,
            conclusion=conclusion,
            tone=tone(conclusion),
            checks=_checks(record, estimates),
            base=_base(base, alone=not stages) if base else None,
            audit=_audit(estimates[BASE]) if BASE in estimates else None,
            curves=_curves(folder, estimates),
            curves_caption=Curves.caption,
            links=_links(record, estimates),
            methods=[
                (stage, [_artifact(stage.name, artifact) for artifact in folder.artifacts(stage)])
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


def _stage(name: str, stage: list[Block], estimates: Estimates) -> StageView:
    pictures = [picture(block_plot(block, estimates), block.title, block.protocol) for block in _worth_a_plot(stage)]
    summary = metric_table(stage, VERDICTS, telling_rows, _ideal)
    full = metric_table(stage, EVERYTHING, _all_rows, _protocol)
    return StageView(name, summary, pictures, full)


def _base(stage: list[Block], alone: bool) -> BaseView:
    plotted = _worth_a_plot(stage) if alone else []
    pictures = [picture(value_plot(block), block.title, block.protocol) for block in plotted]
    return BaseView(pictures, metric_table(stage, VALUES, _all_rows, _protocol))


def _checks(record: RunRecord, estimates: Mapping[str, Estimates]) -> list[str]:
    """The last stage's harms, and the gate's other checks that did not pass."""
    if not record.stages or record.stages[-1].name not in estimates:
        return []
    names = Names(estimates[record.stages[-1].name])
    names.folded.clear()  # the whole list is folded
    checks = [each for each in record.gate.checks if each.outcome != "pass"] if record.gate else record.stages[-1].harms
    return [explained(each, names) for each in checks_by_evidence(checks)]


def _audit(estimates: Estimates) -> AuditView:
    """The plot is of the metric with the strongest evidence of bias, among those with several groups."""
    found, measures = findings_of(estimates), defaultdict[tuple[str, str], list[Finding]](list)
    for each in found:
        measures[each.evaluator, each.metric.name].append(each)
    table = findings_table(measures.values())
    valid = by_evidence([each for each in found if each.outcome != VOID])
    valid.sort(key=lambda each: (each.outcome != BIASED, len(measures[each.evaluator, each.metric.name]) == 1))
    if not valid:
        return AuditView(None, table)
    key = valid[0].evaluator, valid[0].metric.name
    ranked = [each for each in measures[key] if each.outcome != VOID]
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
            shown = [block for block in blocks(rows, estimates[after]) if not block.silent]
            links.append((after, before, metric_table(shown, VERDICTS, Block.main_rows, _protocol)))
    return links


def _artifact(stage: str, artifact: Artifact) -> ArtifactView:
    plots = () if artifact.table.empty else artifact.plots
    pictures = [picture(artifact_plot(artifact.table, plot), plot.y_label) for plot in plots]
    head = artifact.table.head(MOST_ROWS)
    return ArtifactView(artifact, pictures, frame_table(head), len(head), f"artifacts/{stage}/{artifact.name}.csv")


def _all_rows(block: Block) -> Sequence[Row]:
    return block.rows


def _ideal(block: Block) -> str:
    return "" if pd.isna(block.ideal) else f"ideal {block.ideal:g}"


def _protocol(block: Block) -> str:
    return " · ".join(filter(None, (_ideal(block), f"protocol: {block.protocol}")))
