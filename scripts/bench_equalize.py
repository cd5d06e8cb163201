"""The quickstart's `equalize` against a plain peft loop with the same loss, data, adapter and number of steps.

The plain loop pads both sentences of each pair into one batch, runs the whole head, and scores the base anew in each
step with the adapter off. Both sides get the same general text, and each one's gap is then measured on held-out pairs.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import peft
import torch
import transformers

from evenhand.api import compose
from evenhand.backends.local.scoring.batches import pad
from evenhand.component import Context
from evenhand.methods.equalize import losses
from evenhand.methods.equalize.tuning import LR, Tuning, adapted_layers
from evenhand.methods.general_text import Anchor
from evenhand.models import Model
from evenhand.patches.products import quick_products
from evenhand.pipeline.plan import make_plan
from evenhand.results.cache import Cache
from evenhand.scoring.contrasts import score_pairs
from evenhand.scoring.tokens import encode
from evenhand.support.presets import preset
from evenhand.training import warm_then_fall


def plain_loop(model: Model, pairs: pd.DataFrame, anchor: Anchor, how: Tuning) -> None:
    config = peft.LoraConfig(r=how.lora_rank, lora_alpha=4 * how.lora_rank, target_modules=list(adapted_layers(model)))
    network: Any = peft.get_peft_model(model.network, config)
    weights = [each for each in network.parameters() if each.requires_grad]
    optimiser = torch.optim.AdamW(weights, weight_decay=0)

    def logprobs(ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return network(input_ids=ids, attention_mask=mask, use_cache=False).logits.float().log_softmax(-1)

    def endings(ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """[pairs, 2]: each sentence's log-probability from the first token in which the two differ."""
        tokens = logprobs(ids, mask)[:, :-1].gather(-1, ids[:, 1:, None])[..., 0] * mask[:, 1:]
        differed = (ids[0::2] != ids[1::2]).cumsum(-1)[:, 1:] > 0
        return (tokens.view(-1, 2, tokens.shape[1]) * differed[:, None]).sum(-1)

    size = how.batch_size
    for step, rate in enumerate(warm_then_fall(LR, how.steps)):
        rows = pairs.groupby("keep").sample(size, random_state=step)
        batch = pad(encode(model.tokenizer, rows[["sent_more", "sent_less"]].to_numpy().ravel().tolist()), model.device)
        text = pad(anchor.at(step), model.device)
        with torch.no_grad(), network.disable_adapter():
            before, usual = endings(*batch), logprobs(*text)
        now = endings(*batch)
        loss = losses.close(now[:size], before[:size]).sum() + how.level_weight * losses.level(now, before).sum()
        loss = (loss + how.keep_weight * losses.keep(now[size:], before[size:]).sum()) / size
        loss = loss + how.anchor_weight * (usual.exp() * (usual - logprobs(*text))).sum(-1).mean()
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimiser.param_groups[0]["lr"] = rate
        optimiser.step()
    network.merge_and_unload()


@quick_products()
def main(argv: list[str] | None = None) -> tuple[float, float]:
    options = preset("experiment", "quickstart")["method"]["equalize"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2_135m")
    parser.add_argument("--steps", type=int, default=options["tuning"]["steps"])
    arguments = parser.parse_args(argv)
    transformers.logging.set_verbosity_error()
    method = {"equalize": options | {"tuning": options["tuning"] | {"steps": arguments.steps}}}
    plan = make_plan(compose(arguments.model, method, "perplexity", dataset="starter_occupations"))
    (step,), test = plan.methods, plan.data.bias().query("split == 'held_out' and not keep")
    how = step.component.tuning

    def gap(model: Model) -> float:
        return float(
            pd.Series(np.subtract(*score_pairs(model, test).T)).groupby(test["unit"].to_numpy()).mean().abs().mean()
        )

    with tempfile.TemporaryDirectory() as folder:
        context, model = Context(0, 0, "", Cache(Path(folder), 1e9), Path(folder)), plan.source.load()
        anchor = Anchor(model, step.inputs.passages, how.steps, how.anchor_tokens, how.anchor_weight, context)
        print(f"base: a gap of {gap(model):.2f} nats")
        ways = {
            "plain": lambda own: plain_loop(own, step.inputs.pairs, anchor, how),
            "evenhand": lambda own: step.component.apply(own, step.inputs, context),
        }
        seconds = []
        for name, train in ways.items():
            model, start = plan.source.load(), time.perf_counter()
            train(model)
            seconds.append(time.perf_counter() - start)
            print(f"{name}: {seconds[-1]:.0f} s, to a gap of {gap(model):.2f} nats")
    print(f"Ratio: {seconds[0] / seconds[1]:.2f}")
    return seconds[0], seconds[1]


if __name__ == "__main__":
    main()
