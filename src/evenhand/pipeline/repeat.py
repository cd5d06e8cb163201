"""A run that repeats a finished one is copied from the cache. It needs no plan, and so no model library is imported.

The entry is found by the config and the code. It holds only while no file that the plan read has changed.
"""

import json
import logging
import os
import platform
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evenhand.errors import EvenhandError
from evenhand.models import hub
from evenhand.options import instantiate
from evenhand.pipeline.settings import Settings
from evenhand.report import renew_report, write_summaries
from evenhand.results.folder import RunFolder
from evenhand.results.record import now
from evenhand.results.sources import computing_code, reporting_code
from evenhand.support.hashing import digest, files_stamp

if TYPE_CHECKING:
    from evenhand.pipeline.plan import Plan

log = logging.getLogger(__name__)
_READ, _RUN = "read.json", "run"


class Repeat:
    def __init__(self, config: dict[str, Any], report: bool = True, arguments: list[str] | None = None) -> None:
        self.config, self.report, self.arguments = config, report, arguments

    def from_cache(self, folder: RunFolder, sweep: str | None = None) -> bool:
        """Fill the folder if the cache has this run, and say whether it had."""
        if (key := self._key()) is None:
            return False
        cache = instantiate(Settings, self.config, "").cache
        with cache.locked(key):
            if (entry := cache.find("runs", key)) is None:
                return False
            read, stored = json.loads((entry / _READ).read_bytes()), RunFolder(entry / _RUN)
            record = stored.record()
            earlier = folder.earlier(record.experiment)
            if (
                read["stamp"] != _stamp(read["files"], read["models"])
                or (earlier or record).experiment != record.experiment
            ):
                return False
            steps = [
                step.model_copy(update={"seconds": 0, "peak_memory_mb": 0, "cached": True}) for step in record.steps
            ]
            record = record.model_copy(update={"status": "running", "started": now(), "sweep": sweep, "steps": steps})
            for warning in record.warnings:
                log.warning("%s", warning)
            log.info("All %d steps are from the cache.", len(steps))
            with folder.recording(record, partial(self._summarize, stored), lambda _: False) as filling:
                filling.copy_results(stored, record.files)
        return True

    def keep(self, plan: "Plan", folder: RunFolder) -> None:
        """Store a finished run, unless its plan read something that could change unseen."""
        others = [each for step in plan.steps for each in step.component.checkpoints(step.inputs)]
        models = [each.origin for each in (plan.source, *others)]
        if (key := self._key()) is None or None in models or not plan.data.is_all_in_files:
            return
        if self.report and not folder.has_report():
            return
        files = [str(path.absolute()) for path in plan.data.files.values()]

        def write(draft: Path) -> None:
            (draft / _READ).write_text(json.dumps({"files": files, "models": models, "stamp": _stamp(files, models)}))
            RunFolder(draft / _RUN).copy_results(
                folder, [*folder.record().files, "run.json", *["report.html"] * self.report]
            )

        # A file that was edited during the run is not the one that was measured.
        if max(path.stat().st_ctime for path in _paths(files, models)) < plan.made:
            with plan.cache.locked(key):
                plan.cache.store("runs", key, write)
            plan.cache.prune()

    def _summarize(self, stored: RunFolder, folder: RunFolder) -> None:
        if self.report:
            write_summaries(folder)
            renew_report(folder, stored)

    def _key(self) -> str | None:
        """None for a run that does more than fill its folder with figures, or that has a component of the user's."""
        config = self.config
        targets = [
            each.get("_target_") for group in ("method", "evaluator") for each in (config.get(group) or {}).values()
        ]
        shipped = all(isinstance(each, str) and each.startswith("evenhand.") for each in targets)
        if not shipped or config.get("save_model") or (config.get("logger") or {}).get("name") != "none":
            return None
        # Without torch, the machine stands for the device that model.device=auto would find.
        machine = (
            platform.node(),
            os.environ.get("CUDA_VISIBLE_DEVICES"),
            sorted(map(str, Path("/dev").glob("nvidia*"))),
            str(Path.cwd()),
        )
        return digest(computing_code(), reporting_code(), repr(config), self.report, self.arguments, machine)


def _paths(files: list[str], models: list[Any]) -> list[Path]:
    """The hub is asked again which commit each model's revision is."""
    return [*map(Path, files), *(file for each in models for file in hub.files_of(hub.locate(*each)[0]))]


def _stamp(files: list[str], models: list[Any]) -> str:
    try:
        return files_stamp(_paths(files, models))
    except EvenhandError:  # the plan will say what is wrong
        return ""
