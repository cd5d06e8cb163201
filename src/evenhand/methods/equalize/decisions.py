"""The fine-tune on decision templates: each step asks one template about several people, and evens out the answers."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd
import torch

from evenhand.backends.local import Model
from evenhand.backends.local.scoring.contrasts import logprobs, size
from evenhand.data.decisions import Question
from evenhand.methods.equalize import losses
from evenhand.methods.equalize.tuning import Batch, Tuning, lineups
from evenhand.models.interface import Contrast, Side
from evenhand.prompting.decisions import answer_logprobs, sides, spellings


@dataclass(frozen=True)
class DecisionInputs:
    rows: pd.DataFrame  # prompt, template, unit, person, group
    question: Question
    passages: pd.DataFrame | None


def decision_batches(model: Model, inputs: DecisionInputs, how: Tuning, seed: int) -> Callable[[int], Batch]:
    """Return a function that gives each step's batch, in which an example is one lineup."""
    question, prompts = inputs.question, inputs.rows["prompt"].to_numpy()
    forms, batches = spellings(model.info, question), lineups(inputs.rows, how, seed)
    used, places = np.unique(batches, return_inverse=True)
    found = answer_logprobs(model, prompts[used].tolist(), question)
    base = losses.against_the_rest(torch.as_tensor(found, dtype=torch.float32))[places.reshape(batches.shape)]
    people = batches.shape[2]

    def batch_at(step: int) -> Batch:
        asked = [
            [side for row in own for side in sides(model.info, prompts[row], question, forms)] for own in batches[step]
        ]

        def loss(piece: slice) -> torch.Tensor:
            flat, count = list(chain(*asked[piece])), len(asked[piece])
            scores = logprobs(model, _in_twos(flat)).flatten()[: len(flat)].view(count * people, -1)
            now = losses.against_the_rest(losses.summed(scores, forms)).view(count, people, 2)
            before = base[step, piece].to(now.device)
            total = losses.spread(now) + how.keep_weight * losses.shift(now, before)
            level = losses.level(now.flatten(0, 1), before.flatten(0, 1)).view(count, people).mean(1)
            return (total + how.level_weight * level).sum() / len(asked)

        # The spellings of one prompt share their tokens.
        return Batch([size(model, (own[0], own[-1])) * people // 2 for own in asked], loss)

    return batch_at


def _in_twos(flat: list[Side]) -> list[Contrast]:
    even = flat + flat[-1:] * (len(flat) % 2)
    return list(zip(even[::2], even[1::2], strict=True))
