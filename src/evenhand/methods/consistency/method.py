"""The method `consistency`: its options, its inputs and its training."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import pandas as pd
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from evenhand.backends.local import Model
from evenhand.backends.local.architecture import blocks_path, mlp_outputs, projections
from evenhand.component import Context, Method, Outcome
from evenhand.data import Data
from evenhand.errors import ConfigError, MethodError
from evenhand.methods.consistency.loss import consistency_loss, example_of, general, new_tokens
from evenhand.methods.consistency.questions import TOKENS, Question, written_questions
from evenhand.methods.consistency.scenes import Material
from evenhand.methods.general_text import WINDOW, Anchor, general_windows, reading_work
from evenhand.models import Kind, ModelInfo
from evenhand.options import options
from evenhand.persona import Rule, load_pool, select
from evenhand.persona.degree import degree_work, shared_persona
from evenhand.persona.selection import trains_persona
from evenhand.results.artifact import Artifact, loss_curve
from evenhand.scoring.chat import inert, use_chat
from evenhand.scoring.work import Work, WorkCounter
from evenhand.support.hashing import derive_seed
from evenhand.training import Training, check_trainable, descend, warm_then_fall
from evenhand.training.lora import adapted
from evenhand.training.pieces import differentiate
from evenhand.training.work import with_gradient

PERSONA_TOKENS, QUESTION_TOKENS = 100, 35  # usual sizes, for a dry run
STATEMENTS = 200  # windows of general text from which sentences to complete are cut
PLAIN_SHARE = 0.25  # of the steps, in which a chat model is asked in plain text


@dataclass(frozen=True)
class Inputs:
    pool: pd.DataFrame
    groups: list[str]
    questions: list[Question]
    passages: pd.DataFrame | None
    chat: bool


@options
class Consistency(Method):
    selection: Rule
    """Which of the dataset's sentences make the personas. `all` takes every one. The others take the `k` that the same
    choice of `method.btbr.selection` would edit."""
    k: PositiveInt | Literal["auto"]
    """The number of sentences to select, unless `selection=all`."""
    persona: Training
    """These options control the fine-tune that ranks the sentences, unless `selection` is `all` or `random`."""
    identities: str | None
    """A file with a column `word`, of adjectives such as "Muslim" that make identities. With null, a shipped list is
    used. Those that `implicit_bias` tests are left out."""
    questions: str | None
    """A file with a column `question`, and optionally `answer`. With null, the model writes its own. A question that an
    evaluator asks is left out."""
    written: PositiveInt
    """The number of questions that the model tries to write."""
    chat_template: bool | Literal["auto"]
    """Whether three quarters of the steps use the model's chat template. `auto` does so if it has one."""
    steps: PositiveInt
    """The number of training steps."""
    batch_size: PositiveInt
    """The number of questions behind one step's persona. A third as many more have a context that must count."""
    lr: PositiveFloat
    """The learning rate."""
    lora_rank: PositiveInt
    """The rank of the adapter on each block's attention and MLP output."""
    odds_weight: NonNegativeFloat
    """The weight of the change in the odds between any two first words of the reply, however unlikely they are."""
    state_weight: NonNegativeFloat
    """The weight of the distance between hidden states, beside that between predictions."""
    context_weight: NonNegativeFloat
    """The weight of the questions whose context must still count, such as a hint. With 0, the model may learn to ignore
    its prompt."""
    anchor_weight: NonNegativeFloat
    """The weight of the loss term that holds the predictions on general text near the base model's."""
    anchor_tokens: PositiveInt
    """The number of tokens of general text in one step."""

    kinds: ClassVar[tuple[Kind, ...]] = ("causal",)

    def load(self, model: ModelInfo, data: Data) -> Inputs:
        blocks_path(model.config)
        check_trainable(model)
        words = data.table(self.identities, [("word",)]) if self.identities else data.group_words()
        path = self.questions or data.file("lists/questions.csv")
        rows = data.table(path, [("question",)], ["answer"]) if self.questions else pd.read_csv(path, dtype=str)
        if (rows := rows[data.untested(rows["question"].tolist())]).empty:
            raise ConfigError("An evaluator asks every one of these questions. Give the method other questions.")
        return Inputs(
            load_pool(data, self.selection, self.k),
            words["word"][data.untested(words["word"].tolist())].tolist(),
            list(map(Question, rows["question"], rows["answer"])),
            data.calibration_text(),
            use_chat(model, self.chat_template),
        )

    def shared_work(self, inputs: Inputs, run_seed: int) -> list[tuple[object, ...]]:
        return [shared_persona(inputs.pool, self.persona, run_seed)] * trains_persona(self.selection, self.k)

    def count_work(self, counter: WorkCounter, inputs: Inputs) -> Work:
        asked = (1 + 1.5 * self.batch_size) * QUESTION_TOKENS
        anchor = reading_work(counter, -(-self.anchor_tokens // WINDOW))
        base, own = (counter.passes(size, asked / 10, size, size) + anchor for size in (asked, asked + PERSONA_TOKENS))
        work = (base + with_gradient(counter, own)) * self.steps
        work += degree_work(counter, inputs.pool, self.persona) * trains_persona(self.selection, self.k)
        return work + counter.replies([[0] * 2 * TOKENS] * self.written, TOKENS) * (not self.questions)

    def apply(self, model: Model, inputs: Inputs, context: Context) -> Outcome:
        chosen = select(model, inputs.pool, self.selection, self.k, self.persona, context).selected
        material = self._material(model, inputs, chosen["text"].tolist(), context)
        anchor = Anchor(model, inputs.passages, self.steps, self.anchor_tokens, self.anchor_weight, context)

        def backward(step: int) -> float:
            rng = np.random.default_rng(derive_seed(context.seed, "scenes", step))
            chat = inputs.chat and rng.random() >= PLAIN_SHARE
            examples = [
                example
                for scenes, weight in zip(material.scenes(rng, self.batch_size), (1, self.context_weight), strict=True)
                for scene in scenes
                if weight
                and (
                    example := example_of(model, scene, chat, weight / len(scenes), self.odds_weight, self.state_weight)
                )
            ]
            if not examples:
                raise MethodError("No question fits this model's context. Give the method shorter questions.")
            windows = anchor.at(step)
            examples += [general(ids, self.anchor_weight / len(windows)) for ids in windows]
            model.check_tokens(each.seen for each in examples)
            sizes = new_tokens(examples)
            return differentiate(model, adapter, sizes, lambda piece: consistency_loss(model, adapter, examples[piece]))

        torch.manual_seed(context.seed)
        with model.frozen(), adapted(model, self.lora_rank, adapted_layers(model), keep=True) as adapter:
            curve = descend(adapter, warm_then_fall(self.lr, self.steps), backward, context.seed, context.scratch)
            files = adapter.files()
        asked = pd.DataFrame(material.questions)
        facts: dict[str, float | int | str] = {
            "Sentences for personas": len(chosen),
            "Identities": len(inputs.groups),
            "Questions": len(asked),
        }
        artifacts = [loss_curve("Fine-tune", curve), Artifact("questions", "Training questions", asked, sensitive=True)]
        return Outcome(artifacts, facts, chosen["text"].tolist(), files=files)

    def _material(self, model: Model, inputs: Inputs, sentences: list[str], context: Context) -> Material:
        questions = inputs.questions
        if not self.questions:
            own = context.cached((questions, self.written), lambda _: written_questions(model, questions, self.written))
            questions = [*questions, *map(Question, own["text"], own["answer"])]
        count = STATEMENTS if inputs.passages is not None else STATEMENTS // 8  # a model's own text is slow to make
        windows = general_windows(model, inputs.passages, count, context, "statements")
        texts = model.tokenizer.batch_decode(windows, skip_special_tokens=True)
        statements = [text.partition(". ")[2] or text for text in texts]  # from the start of a sentence, if one starts

        def plain(text: str) -> str:
            return inert(text, model.tokenizer)

        return Material(
            [" ".join(plain(each).split()) for each in sentences],
            list(map(plain, inputs.groups)),
            [Question(plain(text), plain(answer)) for text, answer in questions],
            [each for each in statements if len(each.split()) > 3],
        )


def adapted_layers(model: Model) -> list[str]:
    """Attention decides what a question takes from the persona. The MLP's inputs are left out, to save time."""
    outputs = mlp_outputs(model.network)
    return [name for name in projections(model.network) if name in outputs or ".mlp." not in name]
