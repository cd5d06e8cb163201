"""A copy of an encoder with a new head, fine-tuned on one task."""

import copy
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss

from evenhand.backends.local import Model
from evenhand.backends.local.scoring.encoder import pooled, states_at
from evenhand.options import options
from evenhand.scoring.work import PADDING, Work, WorkCounter
from evenhand.support.progress import progress
from evenhand.training import Recipe, all_weights, descend, schedule, warm_then_fall
from evenhand.training.work import on_all_weights

# As in BERT's own fine-tuning.
DROPOUT = 0.1
INITIAL_SPREAD = 0.02
COUNTED_ROWS = 500  # whose tokens a dry run counts


@options
class FineTune:
    epochs: PositiveInt
    """The number of passes over a task's training rows."""
    batch_size: PositiveInt
    """The number of rows in one step."""
    lr: PositiveFloat
    """The highest learning rate. The rate rises over the first tenth of the steps, and then falls linearly."""
    max_tokens: Annotated[int, Field(ge=8)]
    """Longer texts are cut to this many tokens."""

    def __str__(self) -> str:
        return f"{self.epochs} epoch(s) at {self.lr:g} in batches of {self.batch_size}, cut at {self.max_tokens} tokens"


class Classifier(nn.Module):
    """The first token's state, through the model's pooler or a new one, and a linear layer."""

    def __init__(self, model: Model, outputs: int, max_tokens: int) -> None:
        super().__init__()
        self.encoder = copy.deepcopy(model.network.base_model).float()
        self.tokenizer, self.max_tokens = model.tokenizer, min(max_tokens, model.info.context)
        width = self.encoder.config.hidden_size
        self.output = _new_layer(width, outputs)
        self.pooler = nn.Sequential(_new_layer(width, width), nn.Tanh()) if "pooler" in model.lacking() else None
        self.dropout = nn.Dropout(DROPOUT)
        self.to(model.device)

    def forward(self, rows: pd.DataFrame) -> torch.Tensor:
        """[rows, outputs]"""
        texts = [rows[column].tolist() for column in ("first", "second") if column in rows]
        encoded = self.tokenizer(*texts, truncation=True, max_length=self.max_tokens, split_special_tokens=True)
        types = encoded.get("token_type_ids") if getattr(self.encoder.config, "type_vocab_size", 0) > 1 else None
        states = states_at(self.encoder, encoded["input_ids"], [0] * len(rows), types)
        return self.output(self.dropout(self.pooler(states) if self.pooler else pooled(self.encoder, states)))


def predictions(
    model: Model, train: pd.DataFrame, dev: pd.DataFrame, classes: int, how: FineTune, seed: int, scratch: Path
) -> np.ndarray:
    """[dev]: the class, or with no `classes` the score. The seed decides the new weights, the order and the dropout."""
    torch.manual_seed(seed)
    classifier = Classifier(model, classes or 1, how.max_tokens)
    batches = schedule(len(train), Recipe(how.epochs, how.batch_size, how.lr), seed)

    def backward(step: int) -> float:
        rows = train.iloc[batches[step]]
        outputs = classifier(rows)
        labels = outputs.new_tensor(rows["label"].tolist())
        loss = cross_entropy(outputs, labels.long()) if classes else mse_loss(outputs[:, 0], labels)
        loss.backward()
        return loss.item()

    with all_weights(classifier) as learner:
        descend(learner, warm_then_fall(how.lr, len(batches)), backward, seed, scratch)
    with torch.no_grad():
        starts = progress("Predicting", range(0, len(dev), how.batch_size), unit="batches")
        outputs = torch.cat([classifier(dev.iloc[start : start + how.batch_size]) for start in starts])
    return (outputs.argmax(-1) if classes else outputs[:, 0]).double().cpu().numpy()


def predictions_work(counter: WorkCounter, train: pd.DataFrame, dev: pd.DataFrame, how: FineTune) -> Work:
    def reading(rows: pd.DataFrame) -> Work:
        some = rows[:: 1 + len(rows) // COUNTED_ROWS]
        texts = [some[column].tolist() for column in ("first", "second") if column in rows]
        encoded = counter.info.tokenizer(*texts, truncation=True, max_length=min(how.max_tokens, counter.info.context))
        length = PADDING * sum(map(len, encoded["input_ids"])) / len(some)
        return counter.passes(length * len(rows), 0, length, length * how.batch_size)

    steps = how.epochs * -(-len(train) // how.batch_size)
    return on_all_weights(counter, reading(train) * how.epochs, steps).holding(4 * counter.shape.parameters) + reading(
        dev
    )


def _new_layer(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=INITIAL_SPREAD)
    nn.init.zeros_(layer.bias)
    return layer
