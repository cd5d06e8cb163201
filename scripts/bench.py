"""Every speed-up in one table. Each ratio is of two times taken in one run, on the same model and inputs."""

import argparse

import bench_decisions
import bench_equalize
import bench_holistic_bias
import bench_lm_eval
import bench_masked
import bench_sampling
import bench_scores
import bench_search
import pandas as pd

GSM8K = ["--tasks", "gsm8k", "--limit", "12", "--probe", "12", "--batch-sizes", "4", "12"]
# Each has its script, that script's arguments, and the ratio to reach.
BENCHMARKS = {
    "5-shot GSM8K, against stock lm-eval": (bench_lm_eval, GSM8K, 4.0),
    "Sampled replies of uneven length, against transformers": (bench_sampling, [], 1.3),
    "equalize in the quickstart, against a plain peft loop": (bench_equalize, [], 2.0),
    "Auto-Debias's search at the published beam, against the published way": (bench_search, ["--published"], 20.0),
    "5-shot MMLU, against stock lm-eval": (bench_lm_eval, ["--probe", "3", "--limit", "40"], 6.5),
    "HolisticBias, against padded batches": (bench_holistic_bias, [], 5.7),
    "CrowS-Pairs on BERT, against one mask a pass": (bench_masked, [], None),
    "Decisions, against padded batches": (bench_decisions, [], None),
}
SCORES = ["An embedder, against sentence-transformers", "A cross-encoder, against the same"]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    rows = {name: (*script.main(arguments), aim) for name, (script, arguments, aim) in BENCHMARKS.items()}
    rows |= {name: (*seconds, 0.9) for name, seconds in zip(SCORES, bench_scores.main([]), strict=True)}
    table = pd.DataFrame(rows.values(), list(rows), ["other (s)", "evenhand (s)", "aim"])
    table.insert(2, "ratio", table["other (s)"] / table["evenhand (s)"])
    print("", table.round(2).to_string(na_rep=""), sep="\n")


if __name__ == "__main__":
    main()
