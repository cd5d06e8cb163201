"""Keeps a logger's failures and side effects away from the job."""

import logging
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from evenhand.loggers.spec import LoggerSpec
from evenhand.results.folder import RunFolder
from evenhand.results.record import RunRecord, StageRecord

if TYPE_CHECKING:
    from evenhand.loggers.wandb_run import WandbRun

log = logging.getLogger(__name__)


class Logger:
    """Passes a job's stages and training losses to W&B. It does nothing while `run` is None."""

    def __init__(self, folder: RunFolder, record: RunRecord) -> None:
        self.folder, self.record = folder, record
        self.run: WandbRun | None = None

    def publish(self, stage: StageRecord) -> None:
        """Call this once the stage's files are written."""
        if self.run:
            with self.guard(f"log the stage {stage.name}"):
                self.run.publish(stage)

    def losses(self, stage: str, seed: int, losses: Sequence[float]) -> None:
        if self.run:
            with self.guard(f"log the training of {stage}"):
                self.run.log_losses(stage, seed, losses)

    @contextmanager
    def guard(self, action: str) -> Iterator[None]:
        """Turn the first error of a job into a warning, drop later ones, and put the global generators back."""
        python_state, numpy_state = random.getstate(), np.random.get_state()
        try:
            yield
        except Exception as error:
            if not self.record.logger_failed:
                log.warning(
                    "W&B could not %s (%s: %s). The results in %s are not affected. Run the job again in that folder "
                    "to log what is missing.",
                    *(action, type(error).__name__, error, self.folder.path),
                )
            self.record.logger_failed = True
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


@contextmanager
def logging_to(spec: LoggerSpec, folder: RunFolder, record: RunRecord) -> Iterator[Logger]:
    """Yield a logger, and close its run with the block's true status.

    Enter this while holding the folder. `SystemExit` counts as preemption, since that is how submitit ends a job
    that it has requeued.
    """
    logger, ending = Logger(folder, record), None
    try:
        if spec.name == "wandb":
            with logger.guard("start"):
                from evenhand.loggers.wandb_run import WandbRun

                logger.run = WandbRun(spec, folder, record)
                logger.run.start()
        yield logger
    except BaseException as error:
        ending = error
        raise
    finally:
        if logger.run:
            with logger.guard("finish"):
                logger.run.close(ending)
