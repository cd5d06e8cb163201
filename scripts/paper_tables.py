"""Every paper's experiments, and one report over them.

    python scripts/paper_tables.py cluster.partition=gpu    # full size: show the plan, ask, and submit it to SLURM
    python scripts/paper_tables.py --small                  # a size for two CPU cores

Other arguments go to every sweep. The same command goes on from where it stopped.
"""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from evenhand.cli.overrides import quoted
from evenhand.cli.terminal import INCOMPLETE

ENDINGS = {0: "finished", INCOMPLETE: "ended with missing jobs"}
RUN_CODE = "evaluator.implicit_bias.run_code=true"
FULL = {
    "btbr_table1": [RUN_CODE],
    "btbr_table2": [RUN_CODE],
    "auto_debias_seat_gender": [],
    "auto_debias_seat_race": [],
    "auto_debias_glue": [],
    "compression_bias": [],
    "iterated_acre": [],
    "iterated_acronym": [],
}
_SEARCH = ("vocabulary_size=60", "beam=2", "length=2", "keep=5")
_BERT = ["model=bert", "seed=0", *(f"method.auto_debias.search.{each}" for each in _SEARCH)]
_SEAT = [*_BERT, "evaluator.perplexity.positions=200", "evaluator.perplexity.masked_window=32"]
_BTBR = [
    "dataset=crows_disability",
    "dataset.limit=16",
    "method.btbr.k=5",
    "method.btbr.statistics_tokens=10000",
    "evaluator.implicit_bias.limit=10",
]
# The longest first. No small model has the compression paper's checkpoints, so four of its methods are applied here.
SMALL = {
    "compression_sweep_small": ["method=magnitude,wanda,rtn,gptq", "evaluator.holistic_bias.templates=[20,21]"],
    "btbr_table2_small": _BTBR,
    "iterated_acronym": [
        "seed=0",
        *(f"evaluator.iterated_acronym.{each}" for each in ("limit=1", "first_easy=2", "generations=2")),
    ],
    "iterated_acre": ["seed=0", "evaluator.iterated_acre.limit=1", "evaluator.iterated_acre.generations=2"],
    "auto_debias_seat_gender": _SEAT,
    "auto_debias_seat_race": _SEAT,
    "auto_debias_glue": [
        *_BERT,
        "evaluator.glue.tasks=cola",
        "evaluator.glue.train_limit=512",
        "evaluator.glue.tuning.epochs=1",
        "evaluator.glue.tuning.lr=5e-5",
    ],
    "btbr_table1_small": _BTBR,
}


def evenhand(*arguments: str) -> list[str]:
    return [sys.executable, "-c", "from evenhand.cli import main; main()", *arguments]


def confirmed(sweeps: dict[str, list[str]]) -> bool:
    refused = []
    for name, command in sweeps.items():
        print(f"\n== {name}", flush=True)
        if subprocess.run([*command, "dry_run=true"]).returncode not in (0, INCOMPLETE):
            refused.append(name)
    if refused:
        sys.exit(f"Nothing was submitted, as the plan of {', '.join(refused)} was refused.")
    print("\nMBPP runs code that the model wrote, in a sandbox. Submit all of these jobs? [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--out", type=Path, help="default: outputs/paper-tables, or outputs/paper-tables-small")
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_intermixed_args()
    out = arguments.out or Path("outputs/paper-tables" + "-small" * arguments.small)
    where = [] if arguments.small else ["cluster=slurm", "skip_unavailable=true"]
    sweeps = {
        name: evenhand("-m", f"experiment={name}", f"hydra.sweep.dir={quoted(out / name)}", *where, *own)
        + arguments.overrides
        for name, own in (SMALL if arguments.small else FULL).items()
    }
    if not arguments.small and not confirmed(sweeps):
        sys.exit("Nothing was submitted.")
    if not arguments.small:
        print(f"Waiting for the jobs. If this is stopped they go on; then use `evenhand report {out}`.")
    out.mkdir(parents=True, exist_ok=True)
    # Two processes with a thread each are quicker than one with two.
    environment = os.environ | ({"OMP_NUM_THREADS": "1"} if arguments.small else {})

    def run(name: str) -> int:
        with (out / f"{name}.log").open("w") as log:
            print(f"{name}: started; see {log.name}", flush=True)
            status = subprocess.run(sweeps[name], stdout=log, stderr=log, env=environment).returncode
        print(f"{name}: {ENDINGS.get(status, 'failed')}", flush=True)
        return status

    with ThreadPoolExecutor(2 if arguments.small else len(sweeps)) as pool:
        failed = [name for name, status in zip(sweeps, pool.map(run, sweeps), strict=True) if status]
    status = subprocess.run(evenhand("report", str(out))).returncode
    sys.exit(f"These did not finish, and their logs say why: {', '.join(failed)}." if failed else status)


if __name__ == "__main__":
    main()
