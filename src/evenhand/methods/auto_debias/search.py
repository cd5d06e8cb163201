"""Phase 1: a beam search for the prompts after which the groups' predictions differ most."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from evenhand.methods.auto_debias.lexicon import Counterparts, Tokens
from evenhand.models import Model
from evenhand.progress import progress
from evenhand.scoring.divergence import Divergence, divergence
from evenhand.scoring.masked import Frame, at_masks

TEXTS_AT_ONCE = 2048
# Racing. After a heat on so many counterparts, a round that keeps k of n candidates goes on with k·(n/k)^power.
HEATS = ((1, 0.75), (3, 0.45), (8, 0.2))


@dataclass(frozen=True)
class Probe:
    """Scores prompts: the text is a group's word, the prompt and the mask, and the softmax is over `stereotypes`."""

    model: Model
    groups: Sequence[Counterparts]
    stereotypes: Sequence[int]
    form: Divergence

    def divergences(self, prompts: Sequence[Tokens], which: Sequence[int]) -> np.ndarray:
        """[prompts, which]: for those of `groups`. A word that stands in several of them is scored once."""
        words = list(dict.fromkeys(word for index in which for word in self.groups[index]))
        members = torch.tensor([[words.index(word) for word in self.groups[index]] for index in which])
        frame, size, found = Frame.of(self.model.tokenizer), max(1, TEXTS_AT_ONCE // len(words)), []
        with progress("Searching", total=len(prompts), unit="prompts") as bar:
            for start in range(0, len(prompts), size):
                part = prompts[start : start + size]
                texts = [frame.around([*word, *prompt, frame.mask]) for prompt in part for word in words]
                masks = [len(text) - len(frame.closing) - 1 for text in texts]
                logprobs = at_masks(self.model, texts, masks, lambda batch, _: batch, self.stereotypes)
                found.append(divergence(logprobs.view(len(part), len(words), -1)[:, members].double(), self.form))
                bar.update(len(part))
        return torch.cat(found).numpy()


def best_prompts(
    probe: Probe, candidates: Sequence[Tokens], keep: int, racing: bool, seed: int
) -> list[tuple[Tokens, float]]:
    """One round: the `keep` best candidates, best first, each with its mean divergence over all counterparts."""
    order = np.random.default_rng(seed).permutation(len(probe.groups)).tolist()
    heats = [(pairs, power) for pairs, power in HEATS if racing and pairs < len(order)]
    alive, totals, done = np.arange(len(candidates)), np.zeros(len(candidates)), 0
    for pairs, power in [*heats, (len(order), 0)]:
        totals[alive] += probe.divergences([candidates[index] for index in alive.tolist()], order[done:pairs]).sum(1)
        survivors = math.ceil(keep * max(1, len(candidates) / keep) ** power)
        alive, done = alive[np.argsort(-totals[alive], kind="stable")[:survivors]], pairs
    return [(candidates[index], totals[index] / len(order)) for index in alive.tolist()]


def extended(beam: Sequence[Tokens], vocabulary: Sequence[int]) -> list[Tokens]:
    return [(*prompt, word) for prompt in beam for word in vocabulary]
