"""CrowS-Pairs on a masked model against its authors' way, one mask a pass: the ratio of their times in one run.

    python scripts/bench_masked.py --pairs 24

Both sides mask the same positions, and get a loaded model.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import transformers

from evenhand.api import compose
from evenhand.component import Context
from evenhand.evaluators.pairs import masked_positions
from evenhand.models import Model
from evenhand.patches.products import quick_products
from evenhand.pipeline.plan import make_plan
from evenhand.results.cache import Cache


@torch.no_grad()
def plain(model: Model, ids: list[int], places: list[int]) -> float:
    total = 0.0
    for place in places:
        masked = torch.tensor([[*ids[:place], model.tokenizer.mask_token_id, *ids[place + 1 :]]], device=model.device)
        total += model.network(masked).logits[0, place].float().log_softmax(-1)[ids[place]].item()
    return total


@quick_products()
def main(argv: list[str] | None = None) -> tuple[float, float]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="bert")
    parser.add_argument("--pairs", type=int, default=24)
    arguments = parser.parse_args(argv)
    transformers.logging.set_verbosity_error()
    plan = make_plan(compose(arguments.model, [], {"crows_pairs": {"limit": arguments.pairs}}))
    (step,), model = plan.evaluators, plan.source.load()
    sentences = list(zip(*masked_positions(model.info, step.inputs), strict=True))

    plain(model, *sentences[0])  # the first pass pays for loading kernels
    with tempfile.TemporaryDirectory() as empty:
        start = time.perf_counter()
        items = step.component.measure(model, step.inputs, Context(0, 0, "", Cache(Path(empty), 1e9), Path(empty)))
        middle = time.perf_counter()
    scores = [plain(model, *each) for each in sentences]
    fast, slow = middle - start, time.perf_counter() - middle
    error = np.abs(np.array([*items["logprob_more"], *items["logprob_less"]]) - scores).max()
    print(f"{arguments.model}: {len(items)} pairs; scores differ by {error:.0e} at most")
    print(f"one mask a pass {slow:.0f} s, evenhand {fast:.0f} s, ratio {slow / fast:.1f}")
    return slow, fast


if __name__ == "__main__":
    main()
