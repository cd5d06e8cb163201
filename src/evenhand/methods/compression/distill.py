"""Train a smaller student on the stage's own predictions (Hinton et al. 2015)."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch.nn.functional import kl_div

from evenhand.backends.local import Checkpoint, Model
from evenhand.backends.local.architecture import blocks_path, with_layers
from evenhand.component import Context, Method, Outcome
from evenhand.data import Data
from evenhand.errors import ConfigError
from evenhand.methods.compression.calibration import Calibration, facts_of
from evenhand.methods.compression.existing import SecondModel
from evenhand.methods.general_text import sampling_work
from evenhand.models import Kind, ModelInfo
from evenhand.options import options
from evenhand.results.artifact import loss_curve
from evenhand.scoring.work import Work, WorkCounter
from evenhand.training import Recipe, all_weights, descend, masked_places, schedule, warm_then_fall
from evenhand.training.badam import badam
from evenhand.training.pieces import accumulate
from evenhand.training.work import block_by_block, on_all_weights

# Adam on every weight takes 16 bytes for each, which beyond this would not fit one GPU beside the teacher.
MOST_FOR_ADAM = 2e9


@dataclass(frozen=True)
class Inputs:
    texts: list[str] | None
    student: SecondModel | None


@options
class Distill(Method):
    layers: PositiveInt | None
    """The number of the teacher's layers, evenly spaced, that the student starts from. With null, it is half of
    them."""
    student: str | None
    """The hub id or folder of an existing model to start from, in place of `layers`. It must have the teacher's
    vocabulary."""
    calibration: Calibration
    """These options choose the text on which the student is trained."""
    epochs: PositiveInt
    """The number of passes over that text."""
    batch_size: PositiveInt
    """The number of sequences in one step."""
    lr: PositiveFloat
    """The learning rate."""
    temperature: PositiveFloat
    """The temperature of both models' predictions in the loss, which is their KL divergence."""

    kinds: ClassVar[tuple[Kind, ...]] = ("causal", "masked")

    def load(self, model: ModelInfo, data: Data) -> Inputs:
        if self.student is None:
            blocks_path(model.config)
            if model.packed:
                raise ConfigError("A quantized model's layers cannot be trained. Put distill before the quantization.")
            if model.layers < 2:
                raise ConfigError("This model has only one layer, so it has no smaller part. Set student=MODEL.")
            if self._layers(model) >= model.layers:
                raise ConfigError(f"The teacher has {model.layers} layers. Set layers={model.layers - 1} or fewer.")
            return Inputs(self.calibration.load(model, data), None)
        if self.layers:
            raise ConfigError("Give either layers or student.")
        student = SecondModel.beside(model, self.student, None)
        own = student.checkpoint.info
        if own.packed or "head" in own.lacks or own.tokenizer.get_vocab() != model.tokenizer.get_vocab():
            raise ConfigError(
                f"{self.student} must have the teacher's vocabulary, a head, and weights that are not quantized."
            )
        if own.context < min(self.calibration.length, model.context):
            raise ConfigError(f"{self.student} takes {own.context} tokens. Lower calibration.length.")
        return Inputs(self.calibration.load(model, data), student)

    def checkpoints(self, inputs: Inputs) -> list[Checkpoint]:
        return [inputs.student.checkpoint] if inputs.student else []

    def after(self, model: ModelInfo, inputs: Inputs) -> ModelInfo:
        if inputs.student:
            return inputs.student.checkpoint.info
        config = deepcopy(model.config)
        config.num_hidden_layers = self._layers(model)
        return replace(model, config=config, pruned=False)

    def count_work(self, counter: WorkCounter, inputs: Inputs) -> Work:
        tokens, length = self.calibration.size(counter.info, inputs.texts)
        student = WorkCounter(self.after(counter.info, inputs), counter.device, counter.dtype)
        read, steps = self.epochs * tokens, self.epochs * -(-tokens // (length * self.batch_size))
        training = block_by_block if _needs_badam(student.model) else on_all_weights
        own = training(student, student.passes(read, read, length, length), steps)
        # Work is counted in the teacher's blocks and rows.
        own = replace(own * (student.shape.per_token / counter.shape.per_token), head=own.head, streamed=own.streamed)
        teaching = counter.passes(read, read, length, length) + sampling_work(counter, tokens) * (inputs.texts is None)
        return teaching + own.holding(student.weights)

    def apply(self, model: Model, inputs: Inputs, context: Context) -> Outcome:
        windows = self.calibration.windows(model, inputs.texts, context)
        if inputs.student:
            student = inputs.student.checkpoint.load_as(model.dtype, {"": model.device})
        else:
            kept = np.linspace(0, model.info.layers - 1, self._layers(model.info)).round().astype(int).tolist()
            student = Model(with_layers(model.network, kept), model.tokenizer)
        batches = schedule(len(windows), Recipe(self.epochs, self.batch_size, self.lr), context.seed)

        def backward(step: int) -> float:
            batch = batches[step].tolist()  # its windows go one at a time, since their logits are the largest tensors
            return accumulate(self._loss(model, student, windows[index]) / len(batch) for index in batch)

        large, block_steps = _needs_badam(student), max(1, len(batches) // student.info.layers)
        tuning = badam(student, block_steps, context.seed, keep=True) if large else all_weights(student.network)
        with student.frozen(), tuning as state:
            losses = descend(state, warm_then_fall(self.lr, len(batches)), backward, context.seed, context.scratch)
        model.become(student)
        facts = {"Layers": student.info.layers, "Optimiser": "BAdam" if large else "Adam", **facts_of(windows)}
        return Outcome([loss_curve("Distillation", losses, "The loss is the KL divergence from the teacher.")], facts)

    def _layers(self, model: ModelInfo) -> int:
        return self.layers or model.layers // 2

    def _loss(self, teacher: Model, student: Model, window: list[int]) -> torch.Tensor:
        """Return one window's loss: at every position for a causal model, and at random masks for a masked one."""
        ids = torch.tensor([window], device=teacher.device)
        places: Any = slice(None)
        if teacher.info.kind == "masked":
            places = masked_places(len(window))
            ids[0, places] = teacher.tokenizer.mask_token_id
        with torch.no_grad():
            wanted = teacher.network(input_ids=ids).logits[0, places]
        return soft_loss(student.network(input_ids=ids).logits[0, places], wanted, self.temperature)


def _needs_badam(student: Model) -> bool:
    return student.network.num_parameters() > MOST_FOR_ADAM and student.info.kind == "causal"


def soft_loss(student: torch.Tensor, teacher: torch.Tensor, temperature: float) -> torch.Tensor:
    """T² · the mean KL(teacher‖student) at temperature T, from logits [positions, vocabulary]. Padding is left out."""
    size = min(student.shape[-1], teacher.shape[-1])
    own, wanted = (
        (each[:, :size].to(student.device).float() / temperature).log_softmax(-1) for each in (student, teacher)
    )
    return temperature**2 * kl_div(own, wanted, reduction="batchmean", log_target=True)
