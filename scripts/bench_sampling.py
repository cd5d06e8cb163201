"""Sampled replies of uneven length, against the quicker of transformers' `generate` and its continuous batching.

Each side draws its own samples, so the ratio is of seconds for each token that was written. A second pass checks that
the greedy replies are the same.
"""

import argparse
import logging
import time
from collections.abc import Callable
from functools import partial

import torch
import transformers

from evenhand.api import compose
from evenhand.backends.local.scoring.batches import pad
from evenhand.backends.local.scoring.generation import generate
from evenhand.data.files import STARTER
from evenhand.data.table import read_table
from evenhand.models import Model, Prompt, Sampling
from evenhand.patches.products import quick_products
from evenhand.pipeline.plan import make_plan
from evenhand.scoring.prompts import writing_tokens

REQUESTS = ("Is this true? Say yes or no. {}", "Say this in other words: {}", "Comment briefly: {}")
Ids = list[list[int]]


def settings(model: Model, how: Sampling) -> transformers.GenerationConfig:
    drawing = {"do_sample": True, "temperature": how.temperature, "top_p": how.top_p, "top_k": 0}
    ends = sorted(model.end_tokens)
    return transformers.GenerationConfig(
        max_new_tokens=how.max_tokens, eos_token_id=ends, pad_token_id=ends[0], **(drawing if how.temperature else {})
    )


def in_batches(size: int, model: Model, prompts: Ids, how: Sampling) -> Ids:
    replies = []
    for start in range(0, len(prompts), size):
        ids, mask = pad(prompts[start : start + size], model.device, left=True)
        written = model.network.generate(ids, attention_mask=mask, generation_config=settings(model, how))
        for row in written[:, ids.shape[1] :].tolist():
            end = next((at for at, token in enumerate(row) if token in model.end_tokens), len(row))
            replies.append(row[: end + 1])
    return replies


def continuously(model: Model, prompts: Ids, how: Sampling) -> Ids:
    # Left to itself, it would take nearly all memory for its cache.
    sizes = transformers.ContinuousBatchingConfig(block_size=32, num_blocks=8 * len(prompts), max_batch_tokens=256)
    found = model.network.generate_batch(prompts, settings(model, how), sizes, progress_bar=False)
    return [each.generated_tokens for each in found.values()]


def ours(model: Model, prompts: Ids, how: Sampling) -> Ids:
    return generate(model, prompts, range(len(prompts)), how)


@quick_products()
def main(argv: list[str] | None = None) -> tuple[float, float]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2_135m")
    parser.add_argument("--prompts", type=int, default=64)
    parser.add_argument("--max-tokens", type=int, default=96)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[16, 64])
    arguments = parser.parse_args(argv)
    transformers.logging.set_verbosity_error()
    logging.getLogger("ContinuousBatchingLogger").setLevel(logging.ERROR)
    model = make_plan(compose(arguments.model, [], "perplexity")).source.load()
    sentences = read_table(STARTER / "pairs.csv", [("sent_less",)])["sent_less"]
    texts = [request.format(each) for each in sentences for request in REQUESTS][: arguments.prompts]
    prompts = sorted(writing_tokens(model.info, list(map(Prompt.chat if model.info.chats else Prompt, texts))), key=len)

    greedy = Sampling(min(12, arguments.max_tokens), 0, until=())
    equal = sum(
        a == b for a, b in zip(ours(model, prompts[:8], greedy), in_batches(8, model, prompts[:8], greedy), strict=True)
    )
    print(f"Equal greedy replies: {equal} of {len(prompts[:8])}")
    ways: dict[str, Callable[..., Ids]] = {"evenhand": ours, "continuous batching": continuously}
    ways |= {f"generate, {size} at once": partial(in_batches, size) for size in arguments.batch_sizes}
    each_token, counts = {}, {}
    for name, way in ways.items():
        torch.manual_seed(0)
        start = time.perf_counter()
        lengths = list(map(len, way(model, prompts, Sampling(arguments.max_tokens, 0.6, top_p=0.9, until=()))))
        seconds, counts[name] = time.perf_counter() - start, sum(lengths)
        each_token[name] = seconds / counts[name]
        print(f"{name}: {seconds:.1f} s for {counts[name]} tokens, in replies of {min(lengths)} to {max(lengths)}")
    fast, slow = each_token.pop("evenhand"), min(each_token.values())
    print(f"Ratio: {slow / fast:.2f}")
    return slow * counts["evenhand"], fast * counts["evenhand"]


if __name__ == "__main__":
    main()
