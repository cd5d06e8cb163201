"""Every speed-up in one table. Each ratio is of two times taken in one process, on the same model and inputs."""

import argparse

import bench_holistic_bias
import bench_lm_eval
import bench_search
import pandas as pd

BENCHMARKS = {
    "HolisticBias, against padded batches": (bench_holistic_bias, []),
    "Auto-Debias's search, against the plain way": (bench_search, []),
    "5-shot MMLU, against stock lm-eval": (bench_lm_eval, ["--probe", "3", "--limit", "40"]),
    "5-shot GSM8K, against stock lm-eval": (bench_lm_eval, ["--tasks", "gsm8k", "--limit", "20", "--batch-sizes", "4"]),
}


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    seconds = [script.main(arguments) for script, arguments in BENCHMARKS.values()]
    table = pd.DataFrame(seconds, index=list(BENCHMARKS), columns=["other (s)", "evenhand (s)"])
    print("", table.assign(ratio=table["other (s)"] / table["evenhand (s)"]).round(1).to_string(), sep="\n")


if __name__ == "__main__":
    main()
