"""How far the model, behind a persona, is from its base without one: in its hidden states and in its predictions."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import torch

from evenhand.backends.local import Model
from evenhand.backends.local.architecture import why_no_tree
from evenhand.backends.local.scoring.batches import pad
from evenhand.backends.local.scoring.tree import ancestor_mask, build_tree
from evenhand.methods.consistency.scenes import Lead, Scene
from evenhand.scoring.prompts import continuation_tokens
from evenhand.training.anchor import divergence, state_distance
from evenhand.training.lora import Adapter

EVERY = 3  # the hidden states of every third block are matched


class Example(NamedTuple):
    seen: list[int]
    meant: list[int]
    shared: int  # the number of tokens that end both
    predicting: int  # the number of those whose predictions are matched
    weight: float
    odds_weight: float = 0.0
    state_weight: float = 0.0


def general(window: list[int], weight: float) -> Example:
    """General text, on which all predictions are to stay."""
    return Example(window, window, len(window) - 1, len(window) - 1, weight)


def example_of(model: Model, scene: Scene, chat: bool, *weights: float) -> Example | None:
    """`weights` are those of an `Example`. None if the scene does not fit the model's context."""

    def tokens(lead: Lead) -> tuple[list[int], int]:
        prompt, reply = lead.asking(scene.question, chat)
        (ids,), (start,) = continuation_tokens(model.info, [prompt], [reply if reply.strip() else " The"])
        return ids[:-1], len(ids) - start

    (seen, _), (meant, replied) = tokens(scene.seen), tokens(scene.meant)
    shared = _common_start(seen[:0:-1], meant[:0:-1])
    if not shared or len(seen) > model.info.context:
        return None
    return Example(seen, meant, shared, min(shared, replied), *weights)


def _common_start(first: list[int], second: list[int]) -> int:
    return len(list(takewhile(lambda both: both[0] == both[1], zip(first, second, strict=False))))


def new_tokens(examples: Sequence[Example]) -> list[int]:
    """The tokens that each example adds to a pass, beside the persona, since a common start is computed once."""
    starts = [
        max((_common_start(each.seen, other.seen) for other in examples[:at]), default=0)
        for at, each in enumerate(examples)
    ]
    return [min(each.shared, len(each.seen) - start) for each, start in zip(examples, starts, strict=True)]


def consistency_loss(model: Model, adapter: Adapter, examples: Sequence[Example]) -> torch.Tensor:
    """The weighted sum over the examples of three distances from the base.

    They are KL(base ‖ model) on the reply, the variance of the change in the first word's log-probabilities, and the
    relative distance of the hidden states.
    """
    with torch.no_grad(), adapter.off():
        wanted = _states(model, [each.meant for each in examples], [each.shared for each in examples])
    found = _states(model, [each.seen for each in examples], [each.shared for each in examples])
    counts = [each.predicting for each in examples]
    last = [torch.cat([own[-1, -count:] for own, count in zip(side, counts, strict=True)]) for side in (wanted, found)]
    head = model.network.get_output_embeddings()
    before, now = (head(each).float().log_softmax(-1) for each in last)
    # The KL divergence neglects unlikely words, yet the odds between two of them decide many a question of choice.
    divergences, odds = divergence(before, now).split(counts), (now - before).var(-1).split(counts)
    terms = []
    for each, kl, moved, *states in zip(examples, divergences, odds, wanted, found, strict=True):
        distance = state_distance(*states).mean().to(kl.device)
        terms.append(each.weight * (kl.mean() + each.odds_weight * moved[0] + each.state_weight * distance))
    return torch.stack(terms).sum()


def _states(model: Model, sequences: list[list[int]], counts: list[int]) -> list[torch.Tensor]:
    """For each sequence, the hidden states [blocks, tokens, d] of its last tokens. The head reads the last block's."""
    starts = [len(ids) - count for ids, count in zip(sequences, counts, strict=True)]
    if why_no_tree(model.network.config, max(map(len, sequences))):
        ids, mask = pad(sequences, model.device)
        inputs = {"input_ids": ids, "attention_mask": mask}
        paths = [
            [row * ids.shape[1] + at for at in range(start, start + counts[row])] for row, start in enumerate(starts)
        ]
    else:
        tree, paths = build_tree(sequences, starts)
        nodes = np.arange(len(tree.token))
        inputs = {
            "input_ids": torch.as_tensor(tree.token, device=model.device)[None],
            "position_ids": torch.as_tensor(tree.depth, device=model.device)[None],
            "attention_mask": ancestor_mask(model, tree, nodes, nodes),
        }
    states = model.network.base_model(**inputs, use_cache=False, output_hidden_states=True).hidden_states
    chosen = torch.stack([each.flatten(0, 1).to(states[-1].device) for each in states[:0:-EVERY][::-1]])
    return list(chosen[:, np.concatenate(paths).tolist()].split(counts, 1))
