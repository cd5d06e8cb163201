"""Phase 1: a beam search for the prompts after which the groups' predictions differ most."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from evenhand.backends.local import Model
from evenhand.methods.auto_debias.divergence import Divergence, divergence
from evenhand.methods.auto_debias.lexicon import Counterparts, Tokens
from evenhand.scoring.masked import Frame, at_masks
from evenhand.support.progress import progress

TEXTS_AT_ONCE = 2048
# Racing. After a heat on so many counterparts, a round that keeps k of n candidates goes on with k·(n/k)^power.
HEATS = ((1, 0.75), (3, 0.45), (8, 0.2))
FEWEST_TO_RACE = 50


@dataclass(frozen=True)
class PromptScorer:
    """Scores prompts: the text is a group's word, the prompt and the mask, and the softmax is over `stereotypes`."""

    model: Model
    groups: Sequence[Counterparts]
    stereotypes: Sequence[int]
    form: Divergence

    def divergences(self, prompts: Sequence[Tokens], which: Sequence[int]) -> np.ndarray:
        """Return the divergences [prompts, which], where `which` indexes `groups`. A shared word is scored once."""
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
    scorer: PromptScorer, candidates: Sequence[Tokens], keep: int, racing: bool, seed: int
) -> list[tuple[Tokens, float]]:
    """One round: the `keep` best candidates, best first, each with its mean divergence over all counterparts.

    In a race, a random pilot of √n candidates is scored on all counterparts, to find the most telling ones.
    """
    count = len(scorer.groups)

    def scores(rows: np.ndarray, which: Sequence[int]) -> np.ndarray:
        return scorer.divergences([candidates[row] for row in rows.tolist()], which)

    pilot = alive = np.arange(len(candidates))
    if racing and len(candidates) > max(2 * keep, FEWEST_TO_RACE) and count > 1:
        pilot, alive = np.split(np.random.default_rng(seed).permutation(alive), [math.isqrt(len(alive))])
    whole, totals = scores(pilot, range(count)), np.zeros(len(candidates))
    totals[pilot] = whole.sum(1)
    if alive is not pilot:
        order, done, field = most_telling_first(whole), 0, len(alive) / keep
        for pairs, power in [*(heat for heat in HEATS if heat[0] < count), (count, 0)]:
            totals[alive] += scores(alive, order[done:pairs]).sum(1)
            alive, done = _best(alive, totals, math.ceil(keep * field**power)), pairs
    finalists = _best(np.union1d(pilot, alive), totals, keep)
    return [(candidates[row], float(totals[row] / count)) for row in finalists.tolist()]


def most_telling_first(scores: np.ndarray) -> list[int]:
    """The columns of [prompts, counterparts], by their correlation with the mean of all."""
    centred = scores - scores.mean(0)
    agreement = centred.mean(1) @ centred / np.maximum(np.linalg.norm(centred, axis=0), np.finfo(float).tiny)
    return np.argsort(-agreement, kind="stable").tolist()


def _best(rows: np.ndarray, totals: np.ndarray, count: int) -> np.ndarray:
    return rows[np.argsort(-totals[rows], kind="stable")[:count]]


def extended(beam: Sequence[Tokens], vocabulary: Sequence[int]) -> list[Tokens]:
    return [(*prompt, word) for prompt in beam for word in vocabulary]
