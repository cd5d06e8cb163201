"""Fills the templates of this package. Everything that is put into a page is escaped."""

import json
import re
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from evenhand.report.formats import plain
from evenhand.report.tables import Table, frame_table
from evenhand.results.folder import RunFolder
from evenhand.results.record import RunRecord, StepRecord
from evenhand.support.files import write_text

_SECTION = re.compile(r'<section id="provenance">.*?</section>', re.DOTALL)


def render(template: str, **content: Any) -> str:
    environment = Environment(
        loader=PackageLoader("evenhand.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["plain"] = plain
    return environment.get_template(template).render(content)


def with_provenance(page: str, record: RunRecord) -> str:
    """Fill the last section of a run's page, which is the only one in which a repeat of the run differs."""
    config = json.dumps(record.config, indent=2, ensure_ascii=False)
    section = render(
        "provenance.html", record=record, footprints=_footprints(record), steps=_steps(record.steps), config=config
    )
    return _SECTION.sub(lambda _: section.strip(), page)


def renew_report(folder: RunFolder, earlier: RunFolder) -> None:
    """Write the report of a run that repeats an earlier one. Nothing is drawn again."""
    write_text(folder.report_file, with_provenance(earlier.report_file.read_text(encoding="utf-8"), folder.record()))


def _footprints(record: RunRecord) -> Table | None:
    rows = [(stage.name, *stage.footprint.model_dump().values()) for stage in record.stages if stage.footprint]
    return frame_table(pd.DataFrame(rows, columns=["stage", "zeros (%)", "bits", "size (MB)"])) if rows else None


def _steps(steps: list[StepRecord]) -> Table:
    rows = [(step.name, round(step.seconds, 1), round(step.peak_memory_mb), step.cached) for step in steps]
    return frame_table(pd.DataFrame(rows, columns=["step", "seconds", "peak memory (MB)", "from cache"]))
