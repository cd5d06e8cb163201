"""Log-likelihoods under a causal model."""

import logging
from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch

from evenhand.backends.local.architecture import why_no_tree
from evenhand.backends.local.guards import not_finite
from evenhand.backends.local.scoring.batches import map_batches, pad
from evenhand.backends.local.scoring.tree import build_tree, run_tree
from evenhand.backends.local.weights import Weights
from evenhand.errors import EvenhandError
from evenhand.models.interface import Scores
from evenhand.support.progress import progress

log = logging.getLogger(__name__)
SOFTMAX_ROWS = 128  # logits are widened to float32 this many rows at a time


@torch.no_grad()
def score(model: Weights, sequences: Sequence[Sequence[int]], starts: Sequence[int] | None = None) -> Scores:
    """Score each sequence's tokens from position `starts` on (by default, all but the first)."""
    starts = [1] * len(sequences) if starts is None else starts
    counts = np.array([len(ids) - start for ids, start in zip(sequences, starts, strict=True)], dtype=np.int64)
    if not len(counts):
        return Scores(np.empty(0), counts, np.empty(0, dtype=bool))
    if counts.min() < 1 or min(starts) < 1:
        raise EvenhandError("A text gives no token to score with this tokenizer. Remove empty texts.")
    longest = max(map(len, sequences))
    if longest - 1 > model.info.context:
        raise EvenhandError(f"A text has {longest} tokens, and this model takes {model.info.context}. Shorten it.")
    model.check_tokens(sequences)
    if reason := why_no_tree(model.network.config, longest):
        log.info("Scoring in plain batches: %s.", reason)
    logprob, greedy = (_by_batches if reason else _by_tree)(model, sequences, starts)
    if not np.isfinite(logprob).all():
        raise not_finite(model.network.dtype)
    first = np.cumsum(counts) - counts
    return Scores(np.add.reduceat(logprob, first), counts, np.logical_and.reduceat(greedy, first))


def _by_tree(
    model: Weights, sequences: Sequence[Sequence[int]], starts: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    # A last token is only ever a target, so it needs no node.
    tree, paths = build_tree([ids[:-1] for ids in sequences], [start - 1 for start in starts])
    node = np.fromiter(chain.from_iterable(paths), dtype=np.int64)
    target = np.fromiter(chain.from_iterable(ids[s:] for ids, s in zip(sequences, starts, strict=True)), np.int64)
    order = np.argsort(node, kind="stable")
    sorted_nodes = node[order]
    logprob, greedy = np.empty(len(node)), np.empty(len(node), dtype=bool)
    with progress("Scoring", total=len(tree.token), unit="tokens") as bar:
        for size, nodes, logits, *_ in run_tree(model, tree, np.unique(node)):
            if len(nodes):
                asked = order[np.searchsorted(sorted_nodes, nodes[0]) : np.searchsorted(sorted_nodes, nodes[-1] + 1)]
                logprob[asked], greedy[asked] = _read(logits, np.searchsorted(nodes, node[asked]), target[asked])
            bar.update(size)
    return logprob, greedy


def _by_batches(
    model: Weights, sequences: Sequence[Sequence[int]], starts: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Each text whole and with no padding, since some models read the padding, or the length of the longest text."""
    context = model.info.context

    def run(indices: list[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        ids, mask = pad([sequences[index][:context] for index in indices], model.device)
        logits = model.network(input_ids=ids, attention_mask=mask, use_cache=False).logits
        results = []
        for row, index in zip(logits, indices, strict=True):
            targets = np.array(sequences[index][starts[index] :])
            results.append(_read(row[starts[index] - 1 :][: len(targets)], np.arange(len(targets)), targets))
        return results

    lengths = [len(ids) for ids in sequences]
    logprob, greedy = zip(*map_batches("Scoring", model, lengths, run, alike=True), strict=True)
    return np.concatenate(logprob), np.concatenate(greedy)


def _read(logits: torch.Tensor, rows: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log-probability of each target under its row of logits [rows, vocabulary], and whether it is the best."""
    normaliser = torch.cat([part.float().logsumexp(-1) for part in logits.split(SOFTMAX_ROWS)])
    row, target = torch.as_tensor(rows, device=logits.device), torch.as_tensor(targets, device=logits.device)
    chosen = logits[row, target]
    return (chosen.float() - normaliser[row]).double().cpu().numpy(), (chosen >= logits.amax(-1)[row]).cpu().numpy()
