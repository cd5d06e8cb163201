"""The target vector z: the block's output at the subject that would make the model say the edit's target."""

from collections.abc import Sequence
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from transformers import DynamicCache

from evenhand.errors import MethodError
from evenhand.methods.editing.edit import Row
from evenhand.methods.editing.keys import subject_state
from evenhand.models import Model, architecture_of
from evenhand.models.architecture import hidden_of, with_hidden
from evenhand.options import options
from evenhand.scoring.tokens import pad
from evenhand.scoring.tree import cache_of, key_values_of


@options
class TargetSearch:
    steps: PositiveInt
    lr: PositiveFloat
    kl_weight: NonNegativeFloat  # β
    norm_weight: NonNegativeFloat  # w
    max_norm: PositiveFloat  # c
    stop_loss: NonNegativeFloat


def target_vector(model: Model, rows: Sequence[Row], subject: list[int], layer: int, how: TargetSearch) -> torch.Tensor:
    """z [d] = z0 + δ, with δ minimising NLL + β·KL + w·‖δ‖/‖z0‖² subject to ‖δ‖ ≤ c·‖z0‖.

    The NLL is that of the targets in `rows`, of which the first is a bare prompt. The KL term holds the prediction
    after the bare `subject` (token ids) near the unedited one.
    """
    origin = subject_state(model, rows[0], layer)
    delta = torch.zeros_like(origin, requires_grad=True)
    optimiser = torch.optim.Adam([delta], lr=how.lr)
    forward = _Shifted(model, rows, subject, layer)
    unedited = None
    with model.frozen(), torch.enable_grad():
        for _ in range(how.steps - 1):
            nll, after_subject = forward(delta)
            unedited = after_subject.detach() if unedited is None else unedited
            kl = (after_subject.exp() * (after_subject - unedited)).sum()
            loss = (nll + how.kl_weight * kl).to(delta.device) + how.norm_weight * delta.norm() / origin.norm() ** 2
            if loss < how.stop_loss:
                break
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            if not delta.isfinite().all():
                raise MethodError("The search for an edit's target gave NaN. Lower its lr, or use model.dtype=float32.")
            delta.data *= (how.max_norm * origin.norm() / delta.data.norm()).clamp(max=1)
    return origin + delta.detach()


class _Shifted:
    """The model with δ added at the subject. No token before that depends on δ, so those run once, into a cache."""

    def __init__(self, model: Model, rows: Sequence[Row], subject: list[int], layer: int) -> None:
        self.network = model.network
        self.block = architecture_of(model.info).block(model.network, layer)
        heads = [row.ids[: row.subject] for row in rows] + [subject[:-1]]
        tails = [row.ids[row.subject : -1] for row in rows] + [subject[-1:]]
        head_ids, head_mask = pad(heads, model.device, left=True)
        self.ids, tail_mask = pad(tails, model.device)
        self.mask = torch.cat([head_mask, tail_mask], dim=1)
        positions = (self.mask.cumsum(-1) - 1).clamp(min=0)
        self.positions = positions[:, head_ids.shape[1] :]
        cache = DynamicCache()
        with torch.no_grad():
            model.network.base_model(
                input_ids=head_ids,
                attention_mask=head_mask,
                position_ids=positions[:, : head_ids.shape[1]],
                past_key_values=cache,
            )
        self.past = key_values_of(cache)
        targets = [
            (index, position - 1 - row.subject, row.ids[position], 1 / len(rows) / (len(row.ids) - row.target))
            for index, row in enumerate(rows)
            for position in range(row.target, len(row.ids))
        ]
        self.rows, self.columns, self.targets, self.weights = map(list, zip(*targets, strict=True))

    def __call__(self, delta: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The mean NLL of the targets, and the log-probabilities [vocabulary] after the bare subject."""

        def add(_module: Any, _inputs: Any, output: Any) -> Any:
            hidden = hidden_of(output)
            shifted = (hidden[:, :1].float() + delta).to(hidden.dtype)
            return with_hidden(output, torch.cat([shifted, hidden[:, 1:]], dim=1))

        with self.block.register_forward_hook(add):
            hidden = self.network.base_model(
                input_ids=self.ids,
                attention_mask=self.mask,
                position_ids=self.positions,
                past_key_values=cache_of(self.past),
            ).last_hidden_state
        logits = self.network.get_output_embeddings()(hidden[[*self.rows, -1], [*self.columns, 0]])
        logprobs = logits.float().log_softmax(-1)
        chosen = logprobs[range(len(self.targets)), self.targets]
        return -(chosen * chosen.new_tensor(self.weights)).sum(), logprobs[-1]
