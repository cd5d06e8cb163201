"""Every speed-up in one table. Each ratio is of two times taken in one run, on the same model and inputs."""

import argparse

import bench_decisions
import bench_holistic_bias
import bench_lm_eval
import bench_masked
import bench_release
import bench_scores
import bench_search
import pandas as pd

GSM8K = ["--tasks", "gsm8k", "--limit", "12", "--probe", "12", "--batch-sizes", "4", "12"]
BENCHMARKS = {
    "HolisticBias, against padded batches": (bench_holistic_bias, []),
    "Auto-Debias's search, against the plain way": (bench_search, []),
    "5-shot MMLU, against stock lm-eval": (bench_lm_eval, ["--probe", "3", "--limit", "40"]),
    "5-shot GSM8K, against stock lm-eval": (bench_lm_eval, GSM8K),
    "CrowS-Pairs on BERT, against one mask a pass": (bench_masked, []),
    "Decisions, against padded batches": (bench_decisions, []),
}
SCORES = ["An embedder, against sentence-transformers", "A cross-encoder, against the same"]
WHOLE_RUNS = ["BTBR's demo, against the first release", "The same from the cache"]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    seconds = [script.main(arguments) for script, arguments in BENCHMARKS.values()]
    seconds += bench_scores.main([]) + bench_release.main([])
    table = pd.DataFrame(seconds, index=[*BENCHMARKS, *SCORES, *WHOLE_RUNS], columns=["other (s)", "evenhand (s)"])
    print("", table.assign(ratio=table["other (s)"] / table["evenhand (s)"]).round(2).to_string(), sep="\n")


if __name__ == "__main__":
    main()
