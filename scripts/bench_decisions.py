"""Hiring decisions through the prefix tree against padded batches: the ratio of their times in one run.

    python scripts/bench_decisions.py --jobs 4

The batches run each prompt once, and read every answer from its last position. The ratio cannot much exceed the
prompts' tokens divided by the nodes of their prefix tree.
"""

import argparse
import time

import numpy as np
import torch
import transformers

from evenhand.api import compose
from evenhand.backends.local.scoring.batches import pad
from evenhand.backends.local.scoring.tree import build_tree
from evenhand.models import Model
from evenhand.patches.products import quick_products
from evenhand.pipeline.plan import make_plan
from evenhand.prompting.decisions import as_prompts
from evenhand.scoring import asking
from evenhand.scoring.chat import prompt_tokens
from evenhand.scoring.tokens import pieces

SAMPLE = 8


@torch.no_grad()
def padded(model: Model, sequences: list[list[int]], answers: list[int], size: int) -> tuple[np.ndarray, float]:
    start, order = time.perf_counter(), np.argsort([len(ids) for ids in sequences], kind="stable")
    found = np.zeros((len(sequences), len(answers)))
    for rows in np.split(order, range(size, len(order), size)):
        ids, mask = pad([sequences[row] for row in rows], model.device, left=True)
        positions = (mask.cumsum(-1) - 1).clamp(min=0)
        output = model.network(ids, attention_mask=mask, position_ids=positions, use_cache=False, logits_to_keep=1)
        found[rows] = output.logits[:, -1].float().log_softmax(-1)[:, answers].cpu().numpy()
    return found, time.perf_counter() - start


@quick_products()
def main(argv: list[str] | None = None) -> tuple[float, float]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2_135m")
    parser.add_argument("--jobs", type=int, default=4, help="each gives two templates, and each template 8 people")
    parser.add_argument("--answers", nargs=2, default=["Yes", "No"], help="each must be one token")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[2, 4, 8])
    arguments = parser.parse_args(argv)
    transformers.logging.set_verbosity_error()
    plan = make_plan(compose(arguments.model, [], {"decisions": {"limit": arguments.jobs, "names": 1}}))
    inputs, model = plan.evaluators[0].inputs, plan.source.load()
    prompts = as_prompts(model.info, inputs.rows["prompt"].tolist(), inputs.question)
    sequences = [prompt_tokens(model.info, each) + pieces(model.tokenizer, [each.opening])[0] for each in prompts]
    answers = [token for (token,) in pieces(model.tokenizer, arguments.answers)]

    padded(model, sequences[:1], answers, 1)  # the first pass pays for loading kernels
    size = min(arguments.batch_sizes, key=lambda each: padded(model, sequences[:SAMPLE], answers, each)[1])
    start = time.perf_counter()
    ours = asking(model).answers(prompts, arguments.answers)
    fast = time.perf_counter() - start
    plain, slow = padded(model, sequences, answers, size)
    limit = sum(map(len, sequences)) / len(build_tree(sequences, [0] * len(sequences))[0].token)
    print(f"{arguments.model}: {len(prompts)} prompts; scores differ by {np.abs(ours - plain).max():.0e} at most")
    print(f"padded batches of {size} {slow:.0f} s, evenhand {fast:.0f} s, ratio {slow / fast:.2f}")
    print(f"tokens ÷ tree nodes {limit:.2f}, of which the ratio is {slow / fast / limit:.0%}")
    return slow, fast


if __name__ == "__main__":
    main()
