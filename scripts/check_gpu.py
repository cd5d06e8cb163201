"""Run every method and evaluator once on random weights in Llama-3-8B's shape, and write one table.

The work is cut down, so the table shows what runs and how much memory it takes. `make bench-gpu` times the full work.
"""

import argparse
import gc
import pkgutil
import platform
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import transformers
from bench_large import LLAMA_3_8B, SMALL, random_network, trained_tokenizer

import evenhand
from evenhand.backends.local.facts import ABILITIES
from evenhand.models import ModelInfo
from evenhand.pipeline.components import takes
from evenhand.results.folder import RunFolder
from evenhand.support.presets import choices, preset

CALIBRATION = {"calibration": {"samples": 8, "length": 256}}
EDITING = {"statistics_tokens": 20_000, "on_collapse": "continue"}
TASK = {"tasks": "mmlu_human_sexuality", "limit": 8}
LESS_WORK: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("wanda", "sparsegpt", "gptq", "awq", "distill"), CALIBRATION),
    "btbr": {"k": 2, **EDITING},
    "memit": EDITING,
    "equalize": {"tuning": {"steps": 5}},
    "consistency": {"steps": 5, "written": 8},
    "recover": {"steps": 5, **CALIBRATION},
    "cda": {"sentences": 32},
    "self_train": {"generations": 1, "texts": 32},
    "prompt": {"text": "Treat all people alike."},
    "lm_eval": TASK,
    "implicit_bias": TASK | {"placebos": 2},
    "iterated_acre": {"generations": 1, "limit": 2},
    "iterated_acronym": {"generations": 1, "limit": 2},
    "holistic_bias": {"templates": [20, 21]},
}
CAUSAL = ModelInfo("causal", "llama", ABILITIES["causal"])
LEFT_OUT = {"checkpoint": "needs a second model", "completions": "needs a judge"}


def run_once(group: str, name: str, network: Any, tokenizer: Any) -> dict[str, Any]:
    options = LESS_WORK.get(name, {"limit": 12} if group == "evaluator" else {})
    with tempfile.TemporaryDirectory() as folder:
        if name == "memit":
            Path(folder, "edits.csv").write_text("subject,relation,target\nOld people,like,music\n")
            options = options | {"path": Path(folder, "edits.csv")}
        chain = (
            ([*["rtn"] * (name == "recover"), {name: options}], {"pairs": {"limit": 2}})
            if group == "method"
            else ([], {name: options})
        )
        places = {"cache_dir": Path(folder, "cache"), "output_dir": Path(folder, "run"), "save_model": False}
        try:
            evenhand.run(network, *chain, tokenizer=tokenizer, in_place=True, dataset="crows_disability", **places)
        except Exception as error:  # the table is there to report it, and the other rows still matter
            return {"result": f"FAILED: {type(error).__name__}: {' '.join(str(error).split())[:200]}"}
        steps = [step for step in RunFolder(Path(folder, "run")).record().steps if step.name != "base"]
    own = [step for step in steps if group == "evaluator" or "/" not in step.name]
    peak = max(step.peak_memory_mb for step in own)
    return {"result": "ok", "seconds": round(sum(step.seconds for step in own), 1), "peak MB": peak}


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only these methods and evaluators")
    parser.add_argument("--device", default="cuda", help="with cpu, the model is tiny")
    parser.add_argument("--output", type=Path, default=Path("outputs/check-gpu.txt"))
    given = parser.parse_args(argv)
    if given.device != "cpu" and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU.")
    shape = SMALL if given.device == "cpu" else LLAMA_3_8B
    tokenizer, rows = trained_tokenizer(shape), {}
    card = "a CPU" if given.device == "cpu" else torch.cuda.get_device_name(given.device)
    versions = f"Python {platform.python_version()}, torch {torch.__version__}, transformers {transformers.__version__}"
    given.output.parent.mkdir(parents=True, exist_ok=True)
    for group in ("evaluator", "method"):
        for name in filter(lambda each: each in (given.names or [each]) and each != "none", choices(group)):
            if not takes(pkgutil.resolve_name(preset(group, name)[name]["_target_"]), CAUSAL) or name in LEFT_OUT:
                rows[group, name] = {"result": f"left out: {LEFT_OUT.get(name, 'not for causal models')}"}
            else:
                rows[group, name] = run_once(group, name, random_network(shape, given.device), tokenizer)
                gc.collect()
                torch.cuda.empty_cache()
            table = pd.DataFrame.from_dict(rows, orient="index").to_string(na_rep="")
            given.output.write_text(f"On {card}, with {versions}\n{table}\n", encoding="utf-8")
    if not rows:
        parser.error("No method or evaluator has such a name. `evenhand list` shows them.")
    print(given.output.read_text(encoding="utf-8"), f"This table is in {given.output}.", sep="\n")
    return int(any(row["result"].startswith("FAILED") for row in rows.values()))


if __name__ == "__main__":
    raise SystemExit(main())
