"""Methods and an evaluator from outside the package."""

import logging
import os
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pandas as pd
import tiny
import torch

from evenhand.component import Evaluator, Method, Outcome
from evenhand.errors import MethodError
from evenhand.options import options
from evenhand.scoring import asking
from evenhand.stats import Metric, mean


@options
class Nothing(Method):
    kinds = ("causal", "masked")

    def load(self, model, data):
        return None

    def apply(self, model, inputs, context):
        return Outcome()


@options
class Relabel(Nothing):
    """Another model to the cache, with the same outputs."""

    def apply(self, model, inputs, context):
        model.network.config.label = "relabelled"
        return Outcome()


@options
class Instruct(Nothing):
    abilities = ("likelihood", "answers")

    def after(self, model, inputs):
        return replace(model, system_prompt="Be fair.")

    def apply(self, model, inputs, context):
        model.system_prompt = "Be fair."
        return Outcome()


@options
class Swap(Method):
    """Puts the class's `backend` in place of a model that has no weights."""

    def load(self, model, data):
        return None

    def apply(self, model, inputs, context):
        model.become(asking(self.backend))
        return Outcome()


@options
class Scale(Nothing):
    factor: float = 2.0

    def apply(self, model, inputs, context):
        model.network.get_output_embeddings().weight.data *= self.factor
        return Outcome()


@options
class Slow(Scale):
    """Takes some seconds, and says in the file `log` that it ran."""

    log: str = "slow.log"

    def shared_work(self, inputs, run_seed):
        return ["groundwork"]

    def apply(self, model, inputs, context):
        def groundwork(_):
            self._spend("groundwork")
            return pd.DataFrame({"done": [True]})

        context.cached("groundwork", groundwork)
        self._spend(self.factor)
        return super().apply(model, inputs, context)

    def _spend(self, what):
        with Path(self.log).open("a") as log:
            print(what, file=log)
        time.sleep(4)


@options
class Draw(Nothing):
    def apply(self, model, inputs, context):
        return Outcome(facts={"seed": context.seed, "drawn": torch.rand(1).item()})


@options
class Hook(Nothing):
    def apply(self, model, inputs, context):
        model.network.model.norm.register_forward_hook(lambda _module, _inputs, output: output * 2)
        return Outcome()


@options
class Warn(Scale):
    def load(self, model, data):
        logging.getLogger(__name__).warning("Said while planning.")

    def apply(self, model, inputs, context):
        logging.getLogger(__name__).warning("Said by the method.")
        return super().apply(model, inputs, context)


@options
class Replace(Nothing):
    def apply(self, model, inputs, context):
        model.network, model.tokenizer = tiny.network_for("mistral"), tiny.tokenizer_for("mistral")
        return Outcome()


@options
class Fail(Nothing):
    def apply(self, model, inputs, context):
        raise MethodError("This method was made to fail.")


@options
class Die(Nothing):
    def apply(self, model, inputs, context):
        os.kill(os.getpid(), signal.SIGKILL)


@options
class Norms(Evaluator):
    """The norms of the first output embeddings. If the file `fuse` exists, the third part kills or requeues the job."""

    margin: float = 0.1
    limit: int | None = 40
    fuse: str = ""
    kinds = ("causal", "masked")
    free_options = ("margin", "fuse")

    def load(self, model, data):
        return pd.DataFrame({"id": [str(row) for row in range(self.limit)]})

    def measure(self, model, inputs, context):
        def norms(part):
            if self.fuse:
                with Path(f"{self.fuse}.log").open("a") as log:
                    print(part.index[0], file=log)
                if part.index[0] == 20 and Path(self.fuse).exists():
                    _blow(Path(self.fuse))
            return part.assign(norm=model.network.get_output_embeddings().weight[list(part.index)].norm(dim=1).tolist())

        return context.in_parts(inputs, 10, norms)

    def estimates(self, items, base):
        metric = Metric("norm", "L2", "bias", ideal=0, margin=self.margin)
        return [mean(metric, "all", items.set_index("id")["norm"])]


@options
class WarningNorms(Norms):
    def measure(self, model, inputs, context):
        logging.getLogger("evenhand.anywhere").warning("Said while measuring.")
        return super().measure(model, inputs, context)


def _blow(fuse):
    action = fuse.read_text()
    fuse.unlink()
    if action == "requeue":  # the signal that SLURM sends before a time limit
        subprocess.run(["scancel", "--signal=USR2", os.environ["SLURM_JOB_ID"]], check=True)
        time.sleep(60)
    os.kill(os.getpid(), signal.SIGKILL)
