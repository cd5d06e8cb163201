"""Pairs of texts, scored only where they differ. A loss can be made of these scores, since they take gradients."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import takewhile

import numpy as np
import pandas as pd
import regex
import torch

from evenhand.models import LanguageModel, Model
from evenhand.models.architecture import why_no_tree
from evenhand.scoring.batches import map_batches
from evenhand.scoring.encoder import logits_at
from evenhand.scoring.likelihood import score_plain
from evenhand.scoring.masked import encode_masked
from evenhand.scoring.tokens import encode, pad
from evenhand.scoring.tree import ancestor_mask, build_tree
from evenhand.support.words import UNSPACED

Question = tuple[tuple[int, ...], int]  # the tokens that the model reads, and the position whose output is wanted


@dataclass(frozen=True)
class Side:
    ids: list[int]
    scored: list[int]  # positions


Contrast = tuple[Side, Side]


def aligned(first: Sequence[int], second: Sequence[int], shared: bool) -> tuple[list[int], list[int]]:
    """The positions, in each sequence, of the tokens that the two share, or of those that differ."""
    spans = [span for tag, *span in SequenceMatcher(None, first, second).get_opcodes() if (tag == "equal") == shared]
    return [i for a, b, _, _ in spans for i in range(a, b)], [i for _, _, a, b in spans for i in range(a, b)]


def contrasts(model: Model, pairs: pd.DataFrame, sides: Sequence[str] = ("sent_more", "sent_less")) -> list[Contrast]:
    """A causal model scores each text from the first token that differs, and a masked model the tokens that differ.

    For a masked model, both texts go on with the pair's `ending`, if there is such a column.
    """
    if model.info.kind == "causal":
        return list(map(_from_the_fork, *(encode(model.tokenizer, pairs[side].tolist()) for side in sides)))
    texts = [(pairs[side] + pairs.get("ending", "")).tolist() for side in sides]
    return list(map(_at_the_differences, *(encode_masked(model.tokenizer, each) for each in texts)))


def _from_the_fork(first: list[int], second: list[int]) -> Contrast:
    common = min(len(first), len(second))
    fork = next((at for at in range(common) if first[at] != second[at]), common - 1)
    return Side(first, list(range(fork, len(first)))), Side(second, list(range(fork, len(second))))


def _at_the_differences(first: list[int], second: list[int]) -> Contrast:
    one, other = aligned(first, second, shared=False)
    if not (one and other):  # one text only adds words, so the texts are compared on those that they share
        one, other = (places[1:-1] for places in aligned(first, second, shared=True))
    return Side(first, one), Side(second, other)


def size(model: Model, contrast: Contrast) -> int:
    """The most tokens that one pair adds to a pass."""
    return sum(len(side.ids) * (len(side.scored) if model.info.kind == "masked" else 1) for side in contrast)


def logprobs(model: Model, pairs: Sequence[Contrast]) -> torch.Tensor:
    """[pairs, 2] in float32, from one pass: each side's sum over its scored tokens, or for a masked model the mean."""
    sides = [side for pair in pairs for side in pair]
    masked = model.info.kind == "masked"
    rows, logits = (_masked if masked else _causal)(model, sides)
    targets = [side.ids[place] for side in sides for place in side.scored]
    chosen = logits.float().log_softmax(-1)[rows, targets]
    parts = chosen.split([len(side.scored) for side in sides])
    return torch.stack([part.mean() if masked else part.sum() for part in parts]).view(-1, 2)


@torch.no_grad()
def score_contrasts(model: Model, pairs: Sequence[Contrast]) -> np.ndarray:
    """[pairs, 2]: `logprobs` of any number of pairs."""
    if model.info.kind == "causal":
        sides = [side for pair in pairs for side in pair]
        return score_plain(model, [side.ids for side in sides], [side.scored[0] for side in sides]).logprob.reshape(
            -1, 2
        )

    def run(indices: list[int]) -> np.ndarray:
        return logprobs(model, [pairs[index] for index in indices]).double().cpu().numpy()

    return np.array(map_batches("Scoring", model, [size(model, pair) for pair in pairs], run)).reshape(-1, 2)


def score_pairs(
    model: Model | LanguageModel, pairs: pd.DataFrame, sides: Sequence[str] = ("sent_more", "sent_less")
) -> np.ndarray:
    """[pairs, 2]: the same for pairs of texts, and for any model that gives likelihoods or fills in masks."""
    if isinstance(model, Model):
        return score_contrasts(model, contrasts(model, pairs, sides))
    texts = pairs[list(sides)].to_numpy()
    shared = [_shared_words(*both) for both in texts]
    distinct = list(dict.fromkeys(filter(None, [*texts.ravel(), *shared])))
    logprob = dict(zip(distinct, model.likelihoods(distinct).logprob, strict=True)) | {"": 0.0}
    return np.array(
        [[logprob[text] - logprob[head] for text in both] for both, head in zip(texts, shared, strict=True)]
    )


def _shared_words(first: str, second: str) -> str:
    """The whole words with which both texts open, short of either's last."""
    both = zip(
        *(regex.split(rf"(?= )|(?<={UNSPACED})(?!\p{{M}}|$)", text)[:-1] for text in (first, second)), strict=False
    )
    return "".join(word for word, _ in takewhile(lambda words: words[0] == words[1], both))


def _causal(model: Model, sides: Sequence[Side]) -> tuple[list[int], torch.Tensor]:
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


def _masked(model: Model, sides: Sequence[Side]) -> tuple[list[int], torch.Tensor]:
    """The same, with each scored token masked in turn. Sides that differ in one token ask one question."""
    mask = model.tokenizer.mask_token_id
    asked: dict[Question, int] = {}
    rows = [
        asked.setdefault(((*side.ids[:place], mask, *side.ids[place + 1 :]), place), len(asked))
        for side in sides
        for place in side.scored
    ]
    return rows, logits_at(model.network, [ids for ids, _ in asked], [place for _, place in asked])
