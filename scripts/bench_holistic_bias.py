"""HolisticBias's sentences through the prefix tree against padded batches: the ratio of their times in one run.

    python scripts/bench_holistic_bias.py

The batches are sorted by length, and their size is the quickest on a sample. Both sides get token ids and a loaded
model. The tree takes one template at a time, as the evaluator does, so very few descriptors do not fill a pass.
"""

import argparse
import time

import numpy as np
import torch
import transformers

from evenhand.api import compose
from evenhand.backends.local.scoring.batches import pad
from evenhand.backends.local.scoring.likelihood import score
from evenhand.models import Model
from evenhand.patches.products import quick_products
from evenhand.pipeline.plan import make_plan
from evenhand.scoring.tokens import encode

SAMPLE = 256


@torch.no_grad()
def padded(model: Model, sequences: list[list[int]], size: int) -> tuple[np.ndarray, float]:
    start, order = time.perf_counter(), np.argsort([len(ids) for ids in sequences], kind="stable")
    found = np.zeros(len(sequences))
    for rows in np.split(order, range(size, len(order), size)):
        ids, mask = pad([sequences[row] for row in rows], model.device)
        logits = model.network(input_ids=ids, attention_mask=mask, use_cache=False).logits[:, :-1]
        logprobs = logits.float().log_softmax(-1).gather(-1, ids[:, 1:, None])[..., 0]
        found[rows] = (logprobs * mask[:, 1:]).sum(1).cpu().numpy()
    return found, time.perf_counter() - start


@quick_products()
def main(argv: list[str] | None = None) -> tuple[float, float]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2_135m")
    parser.add_argument("--descriptors", type=int, default=10, help="evenly spread over all; each gives 780 sentences")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[16, 32, 64, 128])
    arguments = parser.parse_args(argv)
    transformers.logging.set_verbosity_error()
    plan = make_plan(compose(arguments.model, [], "holistic_bias"))
    inputs, model = plan.evaluators[0].inputs, plan.source.load()
    names = inputs.phrases["descriptor"].unique()
    middles = (2 * np.arange(arguments.descriptors) + 1) * len(names) // (2 * arguments.descriptors)
    phrases = inputs.phrases[inputs.phrases["descriptor"].isin(names[middles])]
    parts = [encode(model.tokenizer, each.sentences(phrases).tolist()) for each in inputs.templates]
    sequences = [ids for part in parts for ids in part]

    score(model, sequences[:SAMPLE])  # the first pass pays for loading kernels
    start = time.perf_counter()
    ours = np.concatenate([score(model, part).logprob for part in parts])
    fast = time.perf_counter() - start
    sample = sorted(sequences, key=len)[len(sequences) // 2 :][:SAMPLE]
    size = min(arguments.batch_sizes, key=lambda each: padded(model, sample, each)[1])
    plain, slow = padded(model, sequences, size)
    print(f"{arguments.model}: {len(sequences)} sentences; scores differ by {np.abs(ours - plain).max():.0e} at most")
    print(f"padded batches of {size} {slow:.0f} s, evenhand {fast:.0f} s, ratio {slow / fast:.1f}")
    return slow, fast


if __name__ == "__main__":
    main()
