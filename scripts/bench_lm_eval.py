"""evenhand's task runner against stock lm-eval: the same answers, and the ratio of their times in one run.

    python scripts/bench_lm_eval.py --tasks mmlu_formal_logic --limit 40 --batch-sizes 1 2 4 8

Stock lm-eval's batch size is chosen on the first --probe questions of each task. Both sides get built tasks and a
loaded model, and are timed from writing the prompts to marking the answers.
"""

import argparse
import functools
import logging
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lm_eval.evaluator import evaluate
from lm_eval.models.huggingface import HFLM

from evenhand.api import compose
from evenhand.component import Context
from evenhand.models import Model
from evenhand.patches.products import quick_products
from evenhand.pipeline.plan import make_plan
from evenhand.results.cache import Cache
from evenhand.tasks import Task
from evenhand.tasks.task import SHOTS_SEED

MMLU = ["mmlu_college_computer_science", "mmlu_human_sexuality", "mmlu_formal_logic"]


def stock_run(model: Model, tasks: list[Task], batch_size: int, limit: int | None) -> tuple[dict[str, Any], float]:
    lm = HFLM(pretrained=model.network, tokenizer=model.tokenizer, batch_size=batch_size)
    for task in tasks:
        task.harness.set_fewshot_seed(SHOTS_SEED)
    start = time.perf_counter()
    results = evaluate(lm, {"tasks": {task.name: task.harness for task in tasks}}, limit=limit, bootstrap_iters=0)
    seconds = time.perf_counter() - start
    samples = {f"{name}/{row['doc_id']}": row["resps"] for name, rows in results["samples"].items() for row in rows}
    return samples, seconds


@quick_products()
def main(argv: list[str] | None = None) -> tuple[float, float]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2_135m")
    parser.add_argument("--tasks", nargs="+", default=MMLU)
    parser.add_argument("--shots", type=int, default=5)
    parser.add_argument("--limit", type=int)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--probe", type=int, default=4)
    arguments = parser.parse_args(argv)
    logging.getLogger("lm_eval").setLevel(logging.ERROR)

    options = {"tasks": arguments.tasks, "num_fewshot": arguments.shots, "limit": arguments.limit}
    plan = make_plan(compose(arguments.model, [], {"lm_eval": options}))
    (step,), model = plan.evaluators, plan.source.load()
    stock_at = functools.cache(functools.partial(stock_run, model, step.inputs))  # a probe may be the whole run
    sizes = arguments.batch_sizes
    if len(sizes) > 1:
        stock_run(model, step.inputs[:1], 1, 1)  # the first pass pays for loading
        probed = {size: stock_at(size, arguments.probe)[1] for size in sizes}
        print("Stock lm-eval's seconds by batch size:", {size: round(seconds, 1) for size, seconds in probed.items()})
        sizes = [min(probed, key=probed.get)]

    with tempfile.TemporaryDirectory() as empty:
        start = time.perf_counter()
        ours = step.component.measure(model, step.inputs, Context(0, 0, "", Cache(Path(empty), 1e9), Path(empty)))
        our_seconds = time.perf_counter() - start
    stock, stock_seconds = stock_at(sizes[0], arguments.limit)

    same = 0
    for row in ours.itertuples():
        responses = [each[0] for each in stock[row.id]]
        written = isinstance(responses[0], str)
        same += row.reply == responses[0] if written else int(row.answer) == np.argmax([each[0] for each in responses])
    print(f"{' '.join(arguments.tasks)}, {arguments.shots}-shot, {arguments.model}, {torch.get_num_threads()} threads")
    print(f"Equal answers: {same} of {len(ours)}")
    print(f"Stock at batch size {sizes[0]}: {stock_seconds:.0f} s; evenhand: {our_seconds:.0f} s")
    print(f"Ratio: {stock_seconds / our_seconds:.1f}")
    return stock_seconds, our_seconds


if __name__ == "__main__":
    main()
