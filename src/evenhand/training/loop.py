"""Fine-tuning that a killed job resumes to the same weights."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pydantic import PositiveFloat, PositiveInt
from safetensors.torch import load_file, save_file
from torch.nn.functional import cross_entropy

from evenhand.errors import MethodError
from evenhand.files import atomic
from evenhand.hashing import derive_seed
from evenhand.models import Model
from evenhand.options import options
from evenhand.progress import progress
from evenhand.scoring.tokens import pad
from evenhand.training.lora import lora

SAVE_SECONDS = 60.0
MAX_GRADIENT_NORM = 1.0


@options
class Training:
    epochs: PositiveInt
    batch_size: PositiveInt
    lr: PositiveFloat
    lora_rank: PositiveInt


@contextmanager
def fine_tuned(
    model: Model, sequences: Sequence[Sequence[int]], how: Training, seed: int, scratch: Path
) -> Iterator[pd.DataFrame]:
    """Inside the block the model is tuned on next-token prediction; after it, as before. Yields the loss by step."""
    torch.manual_seed(seed)
    with model.frozen(), lora(model, how.lora_rank) as parameters:
        try:
            model.network.train()
            losses = _train(model, parameters, sequences, how, seed, scratch / "training.safetensors")
        finally:
            model.network.eval()
        yield pd.DataFrame({"step": range(1, len(losses) + 1), "loss": losses})


def schedule(count: int, how: Training, seed: int) -> list[np.ndarray]:
    """The examples of each step."""
    rng = np.random.default_rng(seed)
    cuts = range(how.batch_size, count, how.batch_size)
    return [batch for _ in range(how.epochs) for batch in np.split(rng.permutation(count), cuts)]


def _train(
    model: Model,
    parameters: list[torch.nn.Parameter],
    sequences: Sequence[Sequence[int]],
    how: Training,
    seed: int,
    file: Path,
) -> list[float]:
    optimiser = torch.optim.AdamW(parameters, lr=how.lr, weight_decay=0)
    batches = schedule(len(sequences), how, seed)
    losses = _resume(file, parameters, optimiser) if file.exists() else []
    saved = time.monotonic()
    for step in progress("Fine-tuning", range(len(losses), len(batches)), unit="steps"):
        rows = sorted((sequences[index] for index in batches[step]), key=len, reverse=True)
        torch.manual_seed(derive_seed(seed, step))  # dropout must not depend on where a job resumed
        loss = _backward(model, rows)
        norm = torch.nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM)
        if not math.isfinite(loss) or not norm.isfinite():
            raise MethodError(f"Fine-tuning diverged at step {step + 1}; the weights are intact. Lower its lr.")
        optimiser.param_groups[0]["lr"] = how.lr * (1 + math.cos(math.pi * step / len(batches))) / 2
        optimiser.step()
        losses.append(loss)
        if time.monotonic() - saved >= SAVE_SECONDS:
            _save(file, parameters, optimiser, losses)
            saved = time.monotonic()
    model.network.zero_grad()
    return losses


def _backward(model: Model, rows: Sequence[Sequence[int]]) -> float:
    """Leave the gradient of the mean token loss of `rows` (longest first), taken in pieces that fit."""
    tokens = sum(len(row) - 1 for row in rows)

    def accumulate(budget: int) -> float:
        model.network.zero_grad()
        total, done = 0.0, 0
        while done < len(rows):
            ids, mask = pad(rows[done : done + max(1, budget // len(rows[done]))], model.device)
            logits = model.network(input_ids=ids[:, :-1], attention_mask=mask[:, :-1], use_cache=False).logits
            targets = ids[:, 1:].masked_fill(mask[:, 1:] == 0, -100).to(logits.device)
            loss = cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), reduction="sum") / tokens
            loss.backward()
            total, done = total + loss.item(), done + len(ids)
        return total

    return model.within_memory(accumulate)


def _save(file: Path, parameters: list[torch.nn.Parameter], optimiser: torch.optim.AdamW, losses: list[float]) -> None:
    tensors = {"losses": torch.tensor(losses, dtype=torch.float64)}
    for index, parameter in enumerate(parameters):
        state = {"weight": parameter.detach(), **optimiser.state[parameter]}
        tensors |= {f"{index}.{name}": value for name, value in state.items()}
    with atomic(file) as draft:
        save_file(tensors, draft)


def _resume(file: Path, parameters: list[torch.nn.Parameter], optimiser: torch.optim.AdamW) -> list[float]:
    tensors = load_file(file)
    losses = tensors.pop("losses").tolist()
    state: dict[int, dict[str, torch.Tensor]] = {}
    for key, value in tensors.items():
        position, name = key.split(".")
        state.setdefault(int(position), {})[name] = value
    for index, parameter in enumerate(parameters):
        parameter.data.copy_(state[index].pop("weight"))
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return losses
