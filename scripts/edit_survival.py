"""How much of BTBR's edits is left in a saved model, by the probabilities that the edits were written to change.

    python scripts/edit_survival.py RUN

RUN is the folder of a run such as method=[btbr,gptq], with its model saved.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from evenhand.backends.local import Checkpoint
from evenhand.models import ModelSpec
from evenhand.results.folder import RunFolder
from evenhand.scoring import score_continuations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    folder = RunFolder(parser.parse_args().run)
    stages = folder.record().stages
    edits = next(each.table for stage in stages for each in folder.artifacts(stage) if each.name == "edits")
    model = Checkpoint(ModelSpec(name="hf", name_or_path=str(folder.model_folder))).load()
    objects = [f" {text}" for text in (*edits["old"], *edits["target"])]
    old, target = np.exp(score_continuations(model, edits["prompt"].tolist() * 2, objects).logprob).reshape(2, -1)
    rows = {
        name: {
            "median p(target)": np.median(new),
            "p(target) over 0.5": np.sum(new > 0.5),
            "target likelier than old": np.sum(new > former),
            "median log10 p(old) against base": np.median(np.log10(former / edits["p_old_before"])),
        }
        for name, former, new in (
            ("base", edits["p_old_before"], edits["p_target_before"]),
            ("edited", edits["p_old_after"], edits["p_target_after"]),
            (stages[-1].name, old, target),
        )
    }
    print(f"{len(edits)} edits", pd.DataFrame(rows).to_string(float_format="{:.3g}".format), sep="\n")


if __name__ == "__main__":
    main()
