"""What `run.json` says of a run before it starts."""

from dataclasses import asdict

from evenhand.pipeline.plan import Plan
from evenhand.results.record import ModelRecord, RunRecord, now
from evenhand.results.sources import library_versions, reporting_code
from evenhand.results.warned import distinct
from evenhand.support.hashing import digest


def made_with(plan: Plan) -> str:
    """A hash of all that can change a run folder's content without making it another experiment."""
    return digest(plan.code, reporting_code(), [step.source for step in plan.steps], plan.source.companions())


def new_record(plan: Plan, sweep: str | None) -> RunRecord:
    source = plan.source
    return RunRecord(
        experiment=plan.experiment,
        sweep=sweep,
        config=asdict(plan.settings),
        model=ModelRecord(
            name=source.spec.name,
            name_or_path=source.name_or_path,
            revision=source.revision,
            kind=source.info.kind,
            architecture=source.info.architecture,
            dtype=source.dtype,
        ),
        started=now(),
        versions=library_versions(),
        sources=plan.sources,
        made_with=made_with(plan),
        device=source.device_name,
        data=plan.data.hashes,
        dataset_used=plan.data.dataset.used,
        seeded=[step.name for step in plan.evaluators if step.component.seeded],
        warnings=distinct(plan.logged, plan.warnings),
        planned=[step.stage for step in plan.methods],
    )
