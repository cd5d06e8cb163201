"""What `run.json` says of a run before it starts."""

from dataclasses import asdict

import torch

from evenhand.models import Checkpoint
from evenhand.pipeline.plan import Plan
from evenhand.results.record import ModelRecord, RunRecord, now
from evenhand.results.sources import library_versions, reporting_code
from evenhand.results.warned import distinct
from evenhand.support.hashing import digest


def made_with(plan: Plan) -> str:
    """A hash of all that can change a run folder's content without making it another experiment."""
    companions = plan.source.companions() if isinstance(plan.source, Checkpoint) else ""
    return digest(plan.code, reporting_code(), [step.source for step in plan.steps], companions)


def new_record(plan: Plan, sweep: str | None) -> RunRecord:
    source = plan.source
    on_gpu = source.device.type == "cuda" and torch.cuda.is_available()  # not so on the node that submits it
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
        device=torch.cuda.get_device_name(source.device) if on_gpu else source.device.type,
        data=plan.data,
        dataset_used=plan.dataset_used,
        seeded=[step.name for step in plan.evaluators if step.component.seeded],
        warnings=distinct(plan.logged, plan.warnings),
        planned=[step.stage for step in plan.methods],
    )
