"""Methods with known artifacts, and with every way for a job to end."""

import logging
import math
import os
import signal
import sys
from pathlib import Path

import outside
import pandas as pd

from evenhand.component import Outcome
from evenhand.options import options
from evenhand.results.artifact import Artifact, Plot

QUOTE = "Zorblings never share their soup"
MARK = "zqmark"
STEPS = 600  # enough to fill several blocks of W&B's file


@options
class Train(outside.Scale):
    def apply(self, model, inputs, context):
        super().apply(model, inputs, context)
        print(QUOTE)
        steps = range(10, 10 * STEPS + 1, 10)
        losses = pd.DataFrame({"step": steps, "loss": [1 / step for step in steps], "held_out": math.nan})
        losses.loc[1, "held_out"] = 0.5
        ranks = pd.DataFrame({"rank": [1, 2], "score": [0.25, math.nan], "note": ["=1+1", "<script>"]})
        artifacts = [
            Artifact("fit", "Fit", losses, plots=(Plot("step", ("loss", "held_out"), "loss"),)),
            Artifact("ranks", "Ranks", ranks, plots=(Plot("rank", ("score",), "score"),)),
            Artifact("empty", "Empty", losses.head(0), plots=(Plot("step", ("loss",), "loss"),)),
            Artifact("quotes", "Quotes", pd.DataFrame({"text": [QUOTE]}), sensitive=True),
        ]
        return Outcome(artifacts, {"Kept": 7, "First": QUOTE})


@options
class Echo(outside.Scale):
    """Repeats its options wherever a method can write, and marks nothing as sensitive."""

    words: str
    path: str
    more: dict[str, list[str]]

    def apply(self, model, inputs, context):
        super().apply(model, inputs, context)
        path = Path(self.path)
        said = [self.words, self.words[:30].upper(), str(path.resolve()), path.name, repr(self.more)]
        print(*said)
        logging.getLogger(__name__).warning("%s", said)
        table = pd.DataFrame({"step": range(5), self.words: 0.5, "said": said, "lists": [said] * 5})
        plot = Plot("step", (self.words,), self.words, mark_x=1, mark_label=self.words)
        artifact = Artifact(path.stem, self.words, table, self.words, plots=(plot,))
        return Outcome([artifact], {self.words: 1, "Path": self.path}, warnings=said, files={path.name: b""})


@options
class Stop(outside.Nothing):
    """Ends the job once, in the way that the file `fuse` names."""

    fuse: str

    def apply(self, model, inputs, context):
        if not Path(self.fuse).exists():
            return Outcome()
        how = Path(self.fuse).read_text()
        Path(self.fuse).unlink()
        if how == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if how == "requeue":
            sys.exit(-1)
        raise KeyboardInterrupt if how == "interrupt" else KeyError(QUOTE)
