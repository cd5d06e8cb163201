"""The scores of pairs of texts, from one pass. They take gradients, so a loss can be made of them."""

from collections.abc import Sequence

import numpy as np
import torch

from evenhand.backends.local.architecture import why_no_tree
from evenhand.backends.local.scoring.batches import pad
from evenhand.backends.local.scoring.encoder import logits_at
from evenhand.backends.local.scoring.tree import ancestor_mask, build_tree
from evenhand.backends.local.weights import Weights
from evenhand.models.interface import Contrast, Side

_Masked = tuple[tuple[int, ...], int]  # the tokens that the model reads, and the position whose output is wanted


def size(model: Weights, contrast: Contrast) -> int:
    """The most tokens that one pair adds to a pass."""
    return sum(len(side.ids) * (len(side.scored) if model.info.kind == "masked" else 1) for side in contrast)


def logprobs(model: Weights, pairs: Sequence[Contrast]) -> torch.Tensor:
    """[pairs, 2] in float32, from one pass: each side's sum over its scored tokens, or for a masked model the mean."""
    sides = [side for pair in pairs for side in pair]
    masked = model.info.kind == "masked"
    rows, logits = (_masked if masked else _causal)(model, sides)
    targets = [side.ids[place] for side in sides for place in side.scored]
    chosen = logits.float().log_softmax(-1)[rows, targets]
    parts = chosen.split([len(side.scored) for side in sides])
    return torch.stack([part.mean() if masked else part.sum() for part in parts]).view(-1, 2)


def _causal(model: Weights, sides: Sequence[Side]) -> tuple[list[int], torch.Tensor]:
    """Logits [rows, vocabulary], and the row that predicts each scored token."""
    read = [side.ids[:-1] for side in sides]
    if why_no_tree(model.network.config, max(map(len, read))):
        ids, mask = pad(read, model.device)
        places = [row * ids.shape[1] + place - 1 for row, side in enumerate(sides) for place in side.scored]
        logits = model.network(input_ids=ids, attention_mask=mask, use_cache=False).logits
        return list(range(len(places))), logits.flatten(0, 1)[places]
    tree, paths = build_tree(read, [side.scored[0] - 1 for side in sides])
    wanted, rows = np.unique(np.concatenate(paths), return_inverse=True)
    nodes = np.arange(len(tree.token))
    output = model.network(
        input_ids=torch.as_tensor(tree.token, device=model.device)[None],
        position_ids=torch.as_tensor(tree.depth, device=model.device)[None],
        attention_mask=ancestor_mask(model, tree, nodes, nodes),
        use_cache=False,
        logits_to_keep=wanted,
    )
    return rows.tolist(), output.logits[0]


def _masked(model: Weights, sides: Sequence[Side]) -> tuple[list[int], torch.Tensor]:
    """Mask each scored token in turn, and return the row of each token with the logits [rows, vocabulary].

    Two sides that differ in one token give the same masked text, which is run once.
    """
    mask = model.tokenizer.mask_token_id
    asked: dict[_Masked, int] = {}
    rows = [
        asked.setdefault(((*side.ids[:place], mask, *side.ids[place + 1 :]), place), len(asked))
        for side in sides
        for place in side.scored
    ]
    return rows, logits_at(model.network, [ids for ids, _ in asked], [place for _, place in asked])
