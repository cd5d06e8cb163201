"""The loop: for each stage, get it, measure it, compare it with the base, and write it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from evenhand.loggers import Logger, logging_to
from evenhand.pipeline.comparison import Compared, Comparison
from evenhand.pipeline.gate import judge
from evenhand.pipeline.meter import Meter
from evenhand.pipeline.plan import Plan
from evenhand.pipeline.provenance import new_record
from evenhand.pipeline.stage_cache import Stage
from evenhand.pipeline.stages import Stages
from evenhand.pipeline.upgrade import is_before_upgrade
from evenhand.report import conclude, model_card, write_report, write_summaries
from evenhand.results.folder import RunFolder
from evenhand.results.record import BASE, RunRecord
from evenhand.results.warned import collecting, distinct
from evenhand.support.files import atomic
from evenhand.support.losses import losses_to


def execute(
    plan: Plan, folder: RunFolder, sweep: str | None = None, report: bool = True, arguments: list[str] | None = None
) -> None:
    """Fill the run folder. If this raises, the folder says so and keeps the stages that were finished.

    A folder in which this experiment had already finished is then left as it was. `arguments` are those of the
    command line, from which the conclusion makes the next command.
    """
    plan.source.check_device()
    plan.cache.check()
    record = new_record(plan, sweep)
    record.arguments = arguments
    summarize = _summarize if report else lambda _: None
    try:
        with (
            folder.recording(record, summarize, partial(is_before_upgrade, plan)) as filling,
            logging_to(plan.logger, filling, record) as logger,
            (stages := _stages_of(plan)(plan, Meter(record.steps))).running(),
        ):
            _run(plan, stages, filling, record, logger)
    finally:
        plan.cache.prune()


def compute_steps(plan: Plan, names: Sequence[str]) -> None:
    """Put these steps of the plan into the cache, for the jobs that share them. No run folder is written."""
    plan.source.check_device()
    plan.cache.check()
    left = set(names)
    with (stages := _stages_of(plan)(plan, Meter([]))).running():
        for step in (None, *plan.methods):
            stage = stages.get(step)
            here = {f"{stage.record.name}/{each.name}": each for each in plan.evaluators}
            stages.measure(stage, [each for name, each in here.items() if name in names])
            if not (left := left - {stage.record.name, *here}):
                return


def _stages_of(plan: Plan) -> type[Stages]:
    if not plan.source.has_weights:
        return Stages
    from evenhand.pipeline.weight_stages import WeightStages  # imports torch

    return WeightStages


def _summarize(folder: RunFolder) -> None:
    write_summaries(folder)
    write_report(folder)


def _run(plan: Plan, stages: Stages, folder: RunFolder, record: RunRecord, logger: Logger) -> None:
    plan = stages.pilot()
    if plan.settings.fail_fast and not stages.known:
        from evenhand.pipeline.screening import screened  # imports torch

        plan = screened(plan, stages)
    record.config |= {"evaluator": plan.settings.evaluator, "left_out": plan.settings.left_out}
    comparison = Comparison(plan)
    for step in (None, *plan.methods):
        with losses_to(partial(logger.losses, step.stage if step else BASE)):
            stage = stages.get(step)
            with collecting(plan.cache.modules) as logged:
                compared = comparison.add(stage, stages.measure(stage, plan.evaluators), stages.prepared)
        if plan.settings.gate and step is plan.methods[-1]:
            record.gate = judge(stage.record.name, compared.estimates, compared.reference, compared.checks)
        _write(stage, compared, logged, folder, record)
        folder.write_metrics(comparison.metrics)
        folder.write_record(record)
        logger.publish(stage.record)
    if plan.settings.save_model and plan.source.has_weights:
        _save(stage.model, folder, record)
    record.conclusion = conclude(folder, record)


def _write(stage: Stage, compared: Compared, logged: list[str], folder: RunFolder, record: RunRecord) -> None:
    own = stage.record
    own.artifacts += [artifact.describe() for artifact in compared.artifacts]
    own.warnings = [each for each in distinct(own.warnings, compared.warnings, logged) if each not in record.warnings]
    for evaluator, items in compared.items.items():
        folder.write_items(own.name, evaluator, items)
    folder.write_artifacts(own.name, stage.artifacts + compared.artifacts)
    folder.write_files(own.name, stage.files)
    folder.write_estimates(own.name, compared.estimates)
    record.stages.append(own)


def _save(model: Any, folder: RunFolder, record: RunRecord) -> None:
    with atomic(folder.model_folder) as draft:
        with collecting() as logged:
            model.save(draft)
        record.stages[-1].warnings = distinct(record.stages[-1].warnings, logged)
        card = model_card(record, conclude(folder, record), folder.metrics())
        (draft / "README.md").write_text(card, encoding="utf-8")
