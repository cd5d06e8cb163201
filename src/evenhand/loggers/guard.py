"""Keeps a logger's failures and side effects away from the job."""

import logging
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from evenhand.loggers.spec import LoggerSpec
from evenhand.results.folder import RunFolder
from evenhand.results.record import RunRecord, StageRecord

log = logging.getLogger(__name__)


@contextmanager
def logging_to(spec: LoggerSpec, folder: RunFolder, record: RunRecord) -> Iterator[Callable[[StageRecord], None]]:
    """Yield what to call once a stage's files are written, and close the logger's run with the block's true status.

    Enter this while holding the folder. `SystemExit` counts as preemption, since that is how submitit ends a job
    that it has requeued.
    """
    guard = _Guard(folder)
    run = None
    if spec.name == "wandb":
        with guard("start"):
            from evenhand.loggers.wandb_run import WandbRun

            run = WandbRun(spec, folder, record)
    if run is None:
        yield lambda stage: None
        return

    def publish(stage: StageRecord) -> None:
        with guard(f"log the stage {stage.name}"):
            run.publish(stage)

    ending = None
    try:
        with guard("start"):
            run.start()
        yield publish
    except BaseException as error:
        ending = error
        raise
    finally:
        with guard("finish"):
            run.close(ending)


class _Guard:
    """Turns the first error of a job into a warning, drops later ones, and puts the global generators back."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.warned = False

    @contextmanager
    def __call__(self, action: str) -> Iterator[None]:
        python_state, numpy_state = random.getstate(), np.random.get_state()
        try:
            yield
        except Exception as error:
            if not self.warned:
                log.warning(
                    "W&B could not %s (%s: %s). The results in %s are not affected. Run the job again in that folder "
                    "to log what is missing.",
                    *(action, type(error).__name__, error, self.folder.path),
                )
            self.warned = True
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
