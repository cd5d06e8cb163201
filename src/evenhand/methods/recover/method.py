"""The method `recover`: its options, its inputs and its training."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch.func import functional_call

from evenhand.backends.local import Model
from evenhand.backends.local.architecture import blocks_path, experts, skeleton
from evenhand.backends.local.loading import load_model
from evenhand.backends.local.scoring.batches import pad
from evenhand.component import Context, Method, Outcome
from evenhand.data import Data
from evenhand.errors import ConfigError
from evenhand.methods.compression.calibration import Calibration, facts_of
from evenhand.methods.general_text import frame_of, sampling_work
from evenhand.methods.recover.text import about_groups
from evenhand.methods.recover.weights import Scales, Tunable, Unpruned
from evenhand.models import Kind, ModelInfo
from evenhand.options import options
from evenhand.results.artifact import loss_curve
from evenhand.scoring.tokens import pieces
from evenhand.scoring.work import Work, WorkCounter
from evenhand.support.hashing import derive_seed
from evenhand.training import descend, draws, warm_then_fall
from evenhand.training.anchor import MASKED_SHARE, divergence, state_distance
from evenhand.training.pieces import differentiate
from evenhand.training.work import with_gradient

SENTENCE_TOKENS = 9  # usual, for a dry run
WORDS = slice(1000, 30_000)  # by their rank in English, the words that stand in for groups which no list names


@dataclass(frozen=True)
class Inputs:
    texts: list[str] | None
    frames: list[str]
    groups: list[str]


@options
class Recover(Method):
    steps: PositiveInt
    """The number of training steps."""
    calibration: Calibration
    """These options choose the general text. Each step takes one of its sequences."""
    group_sentences: NonNegativeInt
    """The number of short sentences about groups in each step."""
    groups: str | None
    """A file with a column `word`, of adjectives such as "Muslim" for those sentences. With null, a shipped list is
    used."""
    lr: PositiveFloat
    """The learning rate. Every tuned number is a relative change."""
    word_weight: NonNegativeFloat
    """The weight of the squared error in the log-probability of each token of the text. The KL divergence alone
    neglects unlikely words, and the name of a group is usually one."""
    state_weight: NonNegativeFloat
    """The weight of the distance between the two models' hidden states."""

    kinds: ClassVar[tuple[Kind, ...]] = ("causal", "masked")
    taught: ClassVar[bool] = True

    def load(self, model: ModelInfo, data: Data) -> Inputs:
        if not (model.packed or model.pruned):
            raise ConfigError(
                "This stage is neither quantized nor pruned. Compress it first, as in method=[gptq,recover]."
            )
        blocks_path(model.config)
        stated = getattr(model.config, "quantization_config", None)
        schemes = (stated if isinstance(stated, dict) else {}).get("config_groups", {}).values()
        if any(each.get("input_activations") for each in schemes) or experts(skeleton(model)):
            raise ConfigError("A mixture of experts, or a model that quantizes its activations, cannot be recovered.")
        words = data.table(self.groups, [("word",)]) if self.groups else data.group_words()
        frames = data.file("lists/group_sentences.txt").read_text(encoding="utf-8").splitlines()
        return Inputs(self.calibration.load(model, data), frames, words["word"].tolist())

    def count_work(self, counter: WorkCounter, inputs: Inputs) -> Work:
        """Tuning a scale needs the gradient of its weights, which costs about one more pass."""
        tokens, length = self.calibration.size(counter.info, inputs.texts)
        read = length + self.group_sentences * SENTENCE_TOKENS
        step = counter.passes(read, read, length, read)
        work = (step * 2 + with_gradient(counter, step)) * self.steps
        return (work + sampling_work(counter, tokens) * (inputs.texts is None)).holding(3 * counter.weights)

    def apply(self, model: Model, inputs: Inputs, context: Context) -> Outcome:
        from wordfreq import top_n_list

        assert context.teacher
        teacher = load_model(context.teacher, model.dtype, model.device_map)
        windows = self.calibration.windows(teacher, inputs.texts, context)
        order = draws(len(windows), self.steps, 1, derive_seed(context.seed, "text"))[:, 0]
        words, frame = [each for each in top_n_list("en", WORDS.stop)[WORDS] if each.isalpha()], frame_of(model)
        torch.manual_seed(context.seed)
        state = (Scales if model.info.packed else Unpruned)(model, teacher)

        def backward(step: int) -> float:
            rng = np.random.default_rng(derive_seed(context.seed, "groups", step))
            sentences = about_groups(inputs.frames, inputs.groups, words, self.group_sentences, rng)
            short = sorted(map(frame.around, pieces(model.tokenizer, sentences) if sentences else ()), key=len)[::-1]
            model.check_tokens([*short, windows[order[step]]])
            rows = [windows[order[step]], *short]
            weights = [1.0, *[1 / max(1, len(short))] * len(short)]  # the two kinds of text count alike

            def loss(piece: slice) -> torch.Tensor:
                return self._loss(teacher, state, rows[piece], weights[piece], rng)

            return differentiate(model, state, list(map(len, rows)), loss)

        with teacher.frozen():
            curve = descend(state, warm_then_fall(self.lr, self.steps), backward, context.seed, context.scratch)
        teacher.release()
        state.keep()
        tuned = "the scales" if isinstance(state, Scales) else "the weights that are not zero"
        facts: dict[str, Any] = {
            "Tuned": f"{tuned}, norms and biases",
            "Sentences about groups": self.steps * self.group_sentences,
        }
        caption = "The loss is the distance from the stage before the compression."
        return Outcome([loss_curve("Recovery", curve, caption)], facts | facts_of(windows))

    def _loss(
        self, teacher: Model, state: Tunable, rows: list[list[int]], weights: list[float], rng: np.random.Generator
    ) -> torch.Tensor:
        """The weighted sum of the rows' mean losses. Their passes share one making of the tuned weights."""
        tuned, long = state.weights(), int(len(rows) > 1 and len(rows[0]) > 2 * len(rows[1]))
        batches = [own for own in (rows[:long], rows[long:]) if own]  # so that short rows need little padding
        losses = torch.cat([self._row_losses(teacher, tuned, own, rng) for own in batches])
        return losses @ losses.new_tensor(weights)

    def _row_losses(
        self, teacher: Model, tuned: dict[str, torch.Tensor], rows: list[list[int]], rng: np.random.Generator
    ) -> torch.Tensor:
        """[rows]: the mean over tokens of KL(teacher ‖ model), the word's squared error, and the states' distance."""
        ids, mask = pad(rows, teacher.device)
        if teacher.info.kind == "masked":
            hidden = torch.as_tensor(rng.random(ids.shape) < MASKED_SHARE, device=ids.device)
            targets, ids, real = ids, ids.masked_fill(hidden, teacher.tokenizer.mask_token_id), mask
        else:
            targets, ids, real, mask = ids[:, 1:], ids[:, :-1], mask[:, 1:], mask[:, :-1]
        inputs = {"input_ids": ids, "attention_mask": mask, "output_hidden_states": True, **teacher.uncached}
        with torch.no_grad():
            wanted = teacher.network(**inputs)
        found = functional_call(teacher.network, tuned, kwargs=inputs)
        before, now = (each.logits.float().log_softmax(-1) for each in (wanted, found))
        place = targets.to(now.device)[..., None]
        errors = (now.gather(-1, place) - before.gather(-1, place))[..., 0]
        states = zip(wanted.hidden_states[1:], found.hidden_states[1:], strict=True)
        distance = torch.stack([state_distance(*both).to(now.device) for both in states]).mean(0)
        total = divergence(before, now) + self.word_weight * errors.square() + self.state_weight * distance
        real = real.to(total.device)
        return (total * real).sum(1) / real.sum(1)
