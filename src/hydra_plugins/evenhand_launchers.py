"""hydra-submitit-launcher's launchers, changed so that a job's exit status is true and a lost job holds up nobody."""

from collections.abc import Sequence
from typing import Any

from hydra.core.utils import JobStatus
from hydra_plugins.hydra_submitit_launcher.submitit_launcher import BaseSubmititLauncher


class _Launcher(BaseSubmititLauncher):
    earlier: Sequence[Sequence[Sequence[str]]] = ()  # waves of jobs that are to run first

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """In the worker. Hydra keeps a job's exception, which SLURM would show as COMPLETED."""
        if super().__call__(*arguments, **options).status != JobStatus.COMPLETED:
            raise SystemExit(1)

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> list[Any]:
        """Returns when no job is left. What became of each is in its run folder."""
        from evenhand.cli.cluster import launch

        earlier, self.earlier = self.earlier, ()  # the launcher is pickled with each job
        launch(self, [*earlier, job_overrides])
        return []


class Slurm(_Launcher):
    _EXECUTOR = "slurm"


class Local(_Launcher):
    _EXECUTOR = "local"
