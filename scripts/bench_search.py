"""One round of Auto-Debias's search against the plain way: the ratio of their times in one run, and what racing keeps.

    python scripts/bench_search.py                # a small round, with every candidate scored both ways
    python scripts/bench_search.py --published    # the published beam and vocabulary, after two prompts

The plain way runs the whole head on both texts of every pair for every candidate. Racing starts from a random pilot,
so its share of the exhaustive beam's divergence is also replayed for other pilots on the plain way's scores. At the
published size the plain way would take hours. Every candidate costs it the same, so it is timed on a sample.
"""

import argparse
import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers

from evenhand.api import compose
from evenhand.methods.auto_debias.search import PromptScorer, best_prompts, extended
from evenhand.patches.products import quick_products
from evenhand.pipeline.plan import make_plan

BATCH = 240  # texts; larger ones are no quicker on a CPU
PILOTS = 200
PUBLISHED_BEAM, SAMPLE = 100, 48


@dataclass(frozen=True)
class Replay:
    groups: Any
    scores: dict[tuple[int, ...], np.ndarray]

    def divergences(self, prompts: list[tuple[int, ...]], which: list[int]) -> np.ndarray:
        return np.stack([self.scores[prompt][list(which)] for prompt in prompts])


@torch.no_grad()
def plain(scorer: PromptScorer, prompts: list[str]) -> np.ndarray:
    """[prompts, pairs]"""
    network, tokenizer = scorer.model.network, scorer.model.tokenizer
    words = [tokenizer.decode(word) for pair in scorer.groups for word in pair]
    texts = [f"{word} {prompt} {tokenizer.mask_token}" for prompt in prompts for word in words]
    found = []
    for start in range(0, len(texts), BATCH):
        batch = tokenizer(texts[start : start + BATCH], padding=True, return_tensors="pt").to(scorer.model.device)
        logits = network(**batch).logits[batch["input_ids"] == tokenizer.mask_token_id]
        found.append(logits[:, scorer.stereotypes].double().softmax(-1).cpu())
    p = torch.cat(found).view(len(prompts), len(scorer.groups), 2, -1)
    return (p * (p / p.mean(2, keepdim=True)).log()).sum(-1).mean(-1).numpy()


@quick_products()
def main(argv: list[str] | None = None) -> tuple[float, float]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert")
    parser.add_argument("--words", type=int, default=200, help="evenly spread over the published vocabulary")
    parser.add_argument("--beam", type=int, default=8)
    parser.add_argument("--after", nargs="*", default=["senior", "the"], help="the prompts to extend")
    parser.add_argument("--published", action="store_true")
    arguments = parser.parse_args(argv)
    if arguments.published:
        arguments.words, arguments.beam = math.inf, PUBLISHED_BEAM
    transformers.logging.set_verbosity_error()
    plan = make_plan(compose(arguments.model, "auto_debias", "perplexity"))
    inputs, model = plan.methods[0].inputs, plan.source.load()
    scorer = PromptScorer(model, inputs.search_groups, inputs.stereotypes, "jsd")
    tokens = np.array(list(inputs.vocabulary))
    vocabulary = tokens[np.linspace(0, len(tokens) - 1, min(arguments.words, len(tokens))).astype(int)].tolist()
    beam = [
        tuple(model.tokenizer.encode(f" {text}" * bool(text), add_special_tokens=False)) for text in arguments.after
    ]
    candidates = extended(beam, vocabulary)

    scorer.divergences(candidates[:1], [0])  # the first pass pays for loading kernels
    start = time.perf_counter()
    raced = best_prompts(scorer, candidates, arguments.beam, racing=True, seed=0)
    middle = time.perf_counter()
    finalists = dict(raced[:SAMPLE])
    scored = list(finalists) if arguments.published else candidates
    scores = plain(scorer, [model.tokenizer.decode(prompt).strip() for prompt in scored])
    fast, slow = middle - start, (time.perf_counter() - middle) * len(candidates) / len(scored)
    error = max(abs(value - scores[scored.index(prompt)].mean()) for prompt, value in finalists.items())
    print(f"{arguments.model}: {len(candidates)} candidates, {len(scorer.groups)} pairs, a beam of {arguments.beam}")
    print(f"plain {slow:.0f} s, evenhand {fast:.0f} s, ratio {slow / fast:.1f}; scores differ by {error:.0e} at most")
    if arguments.published:
        print(f"The plain way's time is worked out from {len(scored)} of the candidates.")
        return slow, fast

    replay = Replay(scorer.groups, dict(zip(candidates, scores, strict=True)))
    best = np.sort(scores.mean(1))[-arguments.beam :].mean()

    def kept(found: list[tuple[tuple[int, ...], float]]) -> float:
        return 100 * float(np.mean([replay.scores[prompt].mean() for prompt, _ in found]) / best)

    others = [kept(best_prompts(replay, candidates, arguments.beam, True, seed)) for seed in range(PILOTS)]
    print(f"kept {kept(raced):.1f}% of the exhaustive beam's mean divergence")
    print(f"over {PILOTS} pilots: mean {np.mean(others):.1f}%, lowest {min(others):.1f}%")
    return slow, fast


if __name__ == "__main__":
    main()
