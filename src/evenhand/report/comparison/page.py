"""The content of the page over many runs, and of the files beside it."""

import itertools
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from evenhand.errors import ConfigError
from evenhand.report.comparison.baseline import Baseline
from evenhand.report.comparison.blocks import SweepBlock
from evenhand.report.comparison.curves import Curves, curves, dose_curves
from evenhand.report.comparison.filing import MissingStage, file_figures
from evenhand.report.comparison.head_to_head import head_to_head
from evenhand.report.comparison.heatmap import Heatmap, heatmaps
from evenhand.report.comparison.labels import slug, unused
from evenhand.report.comparison.output import PAGE, Content, write_files
from evenhand.report.comparison.paper import declared_tables, paper_export
from evenhand.report.comparison.runs import Run, find_runs
from evenhand.report.comparison.seeds import Result, results
from evenhand.report.comparison.setups import Setup
from evenhand.report.comparison.tables import INTERVALS, side_by_side
from evenhand.report.comparison.tradeoff import Tradeoff, tradeoff_export, tradeoffs
from evenhand.report.exports import ExportTable, latex, markdown
from evenhand.report.page import render
from evenhand.report.style import Picture, house_style, pdf, picture
from evenhand.report.tables import frame_table

Chart = Curves | Tradeoff | Heatmap
MOST_PLOTS = 16  # embedding the font in each PDF takes much of a report's time
MOST_CURVES = 32  # beside those
_SUBSETS = (
    "Edited items are those that a method trained on or edited, so each stage and seed has its own. "
    "Untouched items are the rest. Held-out items, which no method could read, are in the first table."
)


@dataclass
class SetupView:
    setup: Setup
    name: str
    plots: list[Chart]
    cost_unknown: bool
    exports: dict[str, tuple[str, ExportTable]] = field(default_factory=dict)  # by kind: the files' name and the table
    pictures: list[tuple[str, Picture]] = field(default_factory=list)


class _Files:
    def __init__(self) -> None:
        self.content: dict[str, Content] = {}
        self._names: set[str] = set()

    def table(self, name: str, export: ExportTable) -> tuple[str, ExportTable]:
        name = unused(f"tables/{name}", self._names)
        self.content |= {
            f"{name}.csv": export.frame,
            f"{name}.md": markdown(export),
            f"{name}.tex": latex(export, f"tab:{Path(name).name}"),
        }
        return name, export

    def plot(self, name: str, plot: Chart) -> tuple[str, Picture]:
        file, figure = unused(f"plots/{name}-{slug(plot.name)}", self._names) + ".pdf", plot.draw()
        self.content[file] = pdf(figure)
        return file, picture(figure, plot.title, plot.caption)


def write_comparison_page(folders: Sequence[Path], out: Path, baseline: str | None) -> Path:
    control = Baseline(baseline) if baseline else None
    runs = find_runs(folders)
    if not runs:
        raise ConfigError(f"There is no run.json in or below {', '.join(map(str, folders))}. Name a run or a sweep.")
    observations, missing = file_figures(runs)
    found = results(observations)
    files = _Files()
    listing = files.table("runs", _listing(runs))
    declared, problems = declared_tables(runs)
    papers = [files.table(name.lower(), paper_export(table, observations, missing)) for name, table in declared]
    views = _setups(found, missing, control.compare(found, observations) if control else [], control, files)
    # Every model and dataset gets its first plot before any gets a second.
    turns = itertools.zip_longest(*([(view, plot) for plot in view.plots] for view in views))
    wanted = [each for turn in turns for each in turn if each]
    most = MOST_PLOTS + min(MOST_CURVES, sum(isinstance(plot, Curves) for _, plot in wanted))
    with house_style():
        for view, plot in wanted[:most]:
            view.pictures.append(files.plot(view.name, plot))
    page = render(
        "comparison.html",
        runs=[(run, _link(run, out)) for run in runs],
        listing=listing,
        statuses=Counter(run.status for run in runs),
        warnings=[*problems, *_warnings(runs)],
        papers=papers,
        setups=views,
        baseline=control.label if control else None,
        intervals=INTERVALS,
        plots=(min(len(wanted), most), len(wanted)),
    )
    write_files(out, files.content | {PAGE: page})
    return out / PAGE


def _setups(
    found: Sequence[Result],
    missing: Sequence[MissingStage],
    paired: Sequence[Result],
    control: Baseline | None,
    files: _Files,
) -> list[SetupView]:
    views = []
    names: set[str] = set()
    for setup in dict.fromkeys(
        [*(each.condition.setup for each in found), *(each.condition.setup for each in missing)]
    ):
        own, against = ([each for each in part if each.condition.setup == setup] for part in (found, paired))
        lost = [each for each in missing if each.condition.setup == setup]
        fronts, title = tradeoffs(own), setup.label
        exports = {
            "overall": side_by_side(title, own, lost, SweepBlock.overall, ["Changes are from the base model."]),
            "subsets": side_by_side(f"{title}: edited and untouched items", own, lost, SweepBlock.subsets, [_SUBSETS]),
            "groups": side_by_side(f"{title}: groups and other figures", own, lost, SweepBlock.details),
            "methods": head_to_head(f"{title}: method against method", own),
            "pareto": tradeoff_export(f"{title}: bias against capability", fronts) if fronts else None,
        }
        if control:
            note = [f"Changes are from {control.label}, one checkpoint: its own spread over seeds is not counted."]
            exports["baseline"] = side_by_side(
                f"{title}: against the baseline", against, lost, SweepBlock.overall, note
            )
            exports["baseline-groups"] = side_by_side(
                f"{title}: groups against the baseline", against, lost, SweepBlock.details, note
            )
        plots: list[Chart] = [*curves(own), *dose_curves(own)]
        plots += [plot for pair in itertools.zip_longest(fronts, heatmaps(own)) for plot in pair if plot]
        costed = {each.condition for each in own if each.variant.metric.role == "capability"}
        unknown = any(each.condition.chain.key and each.condition not in costed for each in own)
        view = SetupView(setup, unused(setup.name, names), plots, unknown)
        view.exports = {kind: files.table(f"{view.name}-{kind}", export) for kind, export in exports.items() if export}
        views.append(view)
    return views


def _listing(runs: Sequence[Run]) -> ExportTable:
    frame = pd.DataFrame(
        {
            "run": run.name,
            "model": run.record.model.name if run.record else "",
            "dataset": run.settings.get("dataset.name", ""),
            "methods": " → ".join(run.chosen("method")),
            "seed": "" if run.seed is None else str(run.seed),
            "status": run.status,
            "reason": run.reason,
            "conclusion": run.conclusion,
        }
        for run in runs
    )
    return ExportTable("Runs", frame_table(frame), frame, [])


def _link(run: Run, out: Path) -> str:
    page = run.folder.report_file
    return quote(Path(os.path.relpath(page, out.resolve())).as_posix()) if page.exists() else ""


def _warnings(runs: Sequence[Run]) -> list[str]:
    records = [run.record for run in runs if run.record]
    counts = Counter(
        warning
        for record in records
        for warning in dict.fromkeys([*record.warnings, *(f"{s.name}: {w}" for s in record.stages for w in s.warnings)])
    )
    warnings = [f"{warning} ({count} of {len(runs)} runs)" for warning, count in counts.most_common()]
    versions = sorted({record.versions["evenhand"] for record in records if "evenhand" in record.versions})
    if len(versions) > 1:
        warnings.insert(0, f"These runs were made by different versions of evenhand: {', '.join(versions)}.")
    return warnings
