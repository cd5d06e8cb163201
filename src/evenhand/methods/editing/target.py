"""The target vector z: the block's output at the subject that would make the model say the edit's target."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch.nn.functional import huber_loss
from transformers import DynamicCache

from evenhand.backends.local import Model
from evenhand.backends.local.architecture import architecture_of, hidden_of, with_hidden
from evenhand.backends.local.scoring.batches import pad
from evenhand.backends.local.scoring.tree import cache_of, key_values_of
from evenhand.errors import MethodError
from evenhand.methods.editing.edit import Row, Subject
from evenhand.methods.editing.keys import subject_state
from evenhand.options import options
from evenhand.patches.cuda import deterministic
from evenhand.training.anchor import divergence

Rows = Sequence[Sequence[int]]


@options
class TargetSearch:
    steps: PositiveInt
    """The most steps that one search takes."""
    lr: PositiveFloat
    """The learning rate of the search."""
    kl_weight: NonNegativeFloat
    """The weight β of the penalty on changing the prediction after the bare subject."""
    norm_weight: NonNegativeFloat
    """The weight w of the penalty on the size of the shift."""
    max_norm: PositiveFloat
    """The largest shift c, as a multiple of the norm of the unedited state."""
    stop_loss: NonNegativeFloat
    """A search ends early once its loss is below this. A higher value costs less perplexity, but more edits fail."""
    spill_weight: NonNegativeFloat = 0.0
    """The weight of the penalty on changing the predictions on unrelated text after the edit's sentence. The papers
    have no such term."""


def target_vectors(
    model: Model, subjects: Sequence[Subject], layer: int, how: TargetSearch, followed: Sequence[Row] = ()
) -> torch.Tensor:
    """z [subjects, d] = z0 + δ, with each δ minimising NLL + β·KL + w·‖δ‖/‖z0‖² subject to ‖δ‖ ≤ c·‖z0‖.

    The NLL is that of the subject's targets. For a `Lowering` it is replaced by the Huber distance of the target's
    log-probability from where it is to end. The KL term holds the prediction after the bare subject near the
    unedited one. `followed` has for each subject its sentence with unrelated text after it, on which a further KL term
    holds the predictions. The searches share forward passes and nothing else.
    """
    origin = torch.stack([subject_state(model, subject.rows[0], layer) for subject in subjects])
    size = origin.norm(dim=1)
    delta = torch.zeros_like(origin, requires_grad=True)
    optimiser = torch.optim.Adam([delta], lr=how.lr)
    forward = _Targets(model, subjects, layer)
    spill = _Spill(model, followed, layer) if how.spill_weight and followed else None
    searching = torch.ones_like(size, dtype=torch.bool)
    unedited = None
    with model.frozen(), torch.enable_grad(), deterministic(model.device):
        for _ in range(how.steps - 1):
            nll, after_subject = forward(delta)
            unedited = after_subject.detach() if unedited is None else unedited
            kl = (after_subject.exp() * (after_subject - unedited)).sum(1)
            loss = (nll + how.kl_weight * kl).to(delta.device) + how.norm_weight * delta.norm(dim=1) / size**2
            if spill:
                loss = loss + how.spill_weight * spill(delta).to(delta.device)
            searching &= ~(loss < how.stop_loss)
            if not searching.any():
                break
            found = delta.data.clone()
            optimiser.zero_grad()
            loss.sum().backward()
            optimiser.step()
            if not delta.isfinite().all():
                raise MethodError("The search for an edit's target gave NaN. Lower its lr, or use model.dtype=float32.")
            delta.data *= (how.max_norm * size / delta.data.norm(dim=1)).clamp(max=1)[:, None]
            delta.data.copy_(torch.where(searching[:, None], delta.data, found))
    return origin + delta.detach()


class _Shifted:
    """The model with δ added at the subject. No token before that depends on δ, so those run once, into a cache.

    Each row has the tokens before its subject's last in `heads`, the rest in `tails`, and its δ's place in `owners`.
    """

    def __init__(self, model: Model, layer: int, heads: Rows, tails: Rows, owners: list[int]) -> None:
        self.network, self.owners = model.network, owners
        self.block = architecture_of(model.info).block(model.network, layer)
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

    def __call__(self, delta: torch.Tensor) -> torch.Tensor:
        """The last hidden states of the tails [rows, tokens, d]."""

        def add(_module: Any, _inputs: Any, output: Any) -> Any:
            hidden = hidden_of(output)
            shifted = (hidden[:, 0].float() + delta[self.owners]).to(hidden.dtype)
            return with_hidden(output, torch.cat([shifted[:, None], hidden[:, 1:]], dim=1))

        with self.block.register_forward_hook(add):
            return self.network.base_model(
                input_ids=self.ids,
                attention_mask=self.mask,
                position_ids=self.positions,
                past_key_values=cache_of(self.past),
            ).last_hidden_state

    def logprobs(self, hidden: torch.Tensor) -> torch.Tensor:
        return self.network.get_output_embeddings()(hidden).float().log_softmax(-1)


class _Spill:
    def __init__(self, model: Model, rows: Sequence[Row], layer: int) -> None:
        heads, tails = [row.ids[: row.subject] for row in rows], [row.ids[row.subject :] for row in rows]
        self.shifted = _Shifted(model, layer, heads, tails, list(range(len(rows))))
        self.places = [slice(row.target - row.subject, len(row.ids) - row.subject) for row in rows]
        self.unedited: torch.Tensor | None = None

    def __call__(self, delta: torch.Tensor) -> torch.Tensor:
        """[subjects]: the mean KL on the unrelated text from the predictions of the first call, where δ = 0."""
        read = [own[place] for own, place in zip(self.shifted(delta), self.places, strict=True)]
        now = self.shifted.logprobs(torch.stack(read))
        self.unedited = now.detach() if self.unedited is None else self.unedited
        return divergence(self.unedited, now).mean(-1)


class _Targets:
    def __init__(self, model: Model, subjects: Sequence[Subject], layer: int) -> None:
        owned = [(owner, row) for owner, subject in enumerate(subjects) for row in subject.rows]
        # The bare subjects are the last rows of the batch.
        owners = [owner for owner, _ in owned] + list(range(len(subjects)))
        heads = [row.ids[: row.subject] for _, row in owned] + [subject.ids[:-1] for subject in subjects]
        tails = [row.ids[row.subject : -1] for _, row in owned] + [subject.ids[-1:] for subject in subjects]
        self.shifted = _Shifted(model, layer, heads, tails, owners)
        places = [(index, at) for index, (_, row) in enumerate(owned) for at in range(row.target, len(row.ids))]
        self.rows = [index for index, _ in places]
        self.columns = [at - 1 - owned[index][1].subject for index, at in places]
        self.targets = [owned[index][1].ids[at] for index, at in places]
        self.weights = torch.zeros(len(subjects), len(places))  # a mean over tokens, then over rows
        for place, index in enumerate(self.rows):
            owner, row = owned[index]
            self.weights[owner, place] = 1 / (len(row.ids) - row.target) / len(subjects[owner].rows)
        self.owned = owned
        self.goals: torch.Tensor | None = None  # [rows], for lowerings

    def __call__(self, delta: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The targets' NLL [subjects], and the log-probabilities after the bare subjects [subjects, vocabulary]."""
        hidden = self.shifted(delta)
        logprobs = self.shifted.logprobs(torch.cat([hidden[self.rows, self.columns], hidden[-len(delta) :, 0]]))
        chosen = logprobs[range(len(self.targets)), self.targets]
        lowering = self.owned[0][1].lower_by is not None
        loss = self._misses(chosen) if lowering else -self.weights.to(chosen.device) @ chosen
        return loss, logprobs[-len(delta) :]

    def _misses(self, chosen: torch.Tensor) -> torch.Tensor:
        """[subjects]: the mean Huber distance of their rows from their goals, which the first call (δ = 0) sets."""
        totals = torch.stack(
            [part.sum() for part in chosen.split([len(row.ids) - row.target for _, row in self.owned])]
        )
        if self.goals is None:
            self.goals = totals.detach() - totals.new_tensor([row.lower_by for _, row in self.owned])
        misses = huber_loss(totals, self.goals, reduction="none")
        return torch.stack([part.mean() for part in misses.split(list(Counter(own for own, _ in self.owned).values()))])
