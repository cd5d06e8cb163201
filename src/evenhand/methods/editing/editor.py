"""Applying a series of edits."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

import numpy as np
import pandas as pd
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from safetensors.torch import load_file, save_file

from evenhand.backends.local import Model
from evenhand.backends.local.architecture import EDITABLE, architecture_of, input_widths, matrix
from evenhand.component import Context, Outcome
from evenhand.errors import ConfigError
from evenhand.methods.editing.collapse import CHECK_EVERY, PIECE_TOKENS, SAMPLE_TOKENS, CollapseMonitor
from evenhand.methods.editing.edit import OPENINGS, Edit, Row, Subject, by_subject, sample_prefixes
from evenhand.methods.editing.effects import describe_effects, probabilities
from evenhand.methods.editing.fitting import NullSpace, alphaedit, memit
from evenhand.methods.editing.keys import general_text, key_statistics, subject_keys
from evenhand.methods.editing.layers import Layer, write_batch
from evenhand.methods.editing.spill import TOKENS, followed, spills, unrelated
from evenhand.methods.editing.target import TargetSearch, target_vectors
from evenhand.methods.general_text import sampling_work
from evenhand.models import ModelInfo
from evenhand.options import options
from evenhand.results.partial import checksummed, is_whole
from evenhand.scoring.tokens import pieces
from evenhand.scoring.work import Work, WorkCounter
from evenhand.support.progress import progress
from evenhand.training.full import restored_on_failure
from evenhand.training.recipe import check_unquantized
from evenhand.training.work import with_gradient

USUAL_TOKENS = 4  # of an edit, from its subject's last token on
ENLARGED = 4  # times the keys' width, for statistics that were asked to have fewer tokens than that width
SEARCHED_TOGETHER = 8  # subjects of one batch whose target vectors are found in the same passes


@options
class Editing:
    """The options that every editing method has."""

    editor: Literal["memit", "alphaedit"]
    """`memit` penalises change on general text, and `alphaedit` writes only in the directions that general text hardly
    uses. An option of the other editor is refused."""
    layers: Annotated[tuple[int, ...], Field(min_length=1)]
    """The layers whose MLP output projections are edited, counted from 0. The last layer cannot be edited. Several
    layers share the change, lowest first."""
    batch_size: PositiveInt | Literal["all"]
    """The number of subjects that are written in one update, or `all`."""
    write_share: Annotated[float, Field(gt=0, lt=1)]
    """The share of its residual (the step to its target state) that the median edit would write alone. This sets
    MEMIT's λ or AlphaEdit's ρ."""
    statistics_weight: PositiveFloat | Literal["auto"]
    """MEMIT's λ, the weight of its penalty. `auto` derives it from `write_share`."""
    statistics_tokens: PositiveInt
    """The number of tokens of general text behind the key statistics. Use many times the MLP's width. A number
    below that width is raised to four times the width."""
    sampled_tokens: PositiveInt
    """Replaces `statistics_tokens` with the starter corpus, where the model samples this many tokens itself."""
    null_space: NullSpace
    """These options are for `editor=alphaedit`."""
    collapse_ratio: Annotated[float, Field(gt=1)]
    """The model counts as collapsed if its perplexity exceeds this many times the unedited model's."""
    on_collapse: Literal["stop", "continue"]
    """Whether a collapse stops the run, or the run continues with a warning."""
    target: TargetSearch
    """These options control the search for the hidden state that makes the model say an edit's target."""

    def editing_work(self, counter: WorkCounter, edits: int, passages: pd.DataFrame | None) -> Work:
        """Estimate the work of `write`: the search for each edit's target, and the key statistics of each layer."""
        shape, rows = counter.shape, edits * (2 + len(OPENINGS))
        step = counter.passes(rows * USUAL_TOKENS, rows, 4 * USUAL_TOKENS, min(edits, SEARCHED_TOGETHER) * 32)
        work = with_gradient(counter, step, 1 - (max(self.layers) + 1) / shape.layers) * self.target.steps
        work += counter.passes(rows * 6 * USUAL_TOKENS, 0, 4 * USUAL_TOKENS)  # the contexts and the keys
        work += counter.passes(SAMPLE_TOKENS, SAMPLE_TOKENS, PIECE_TOKENS) * (2 + edits // CHECK_EVERY)  # for collapse
        work += with_gradient(counter, counter.passes(edits * 2 * TOKENS, edits * TOKENS, 2 * TOKENS)) * (
            self.target.steps * bool(self.target.spill_weight) + 1
        )
        tokens = self._tokens(shape.inner, passages)
        work += sampling_work(counter, tokens) * (passages is None)
        # A product in float64 counts as two. Eigenvectors take about 30 times the work of a Cholesky factor.
        solving = Work(
            products=tokens * shape.inner**2 + shape.inner**3 * (10 if self.editor == "alphaedit" else 1 / 3)
        )
        for layer in set(self.layers):
            work += counter.passes(tokens, 0, 64, 4 * counter.budget) * ((layer + 1) / shape.layers) + solving
        return work.holding(8 * shape.inner * (len(self.layers) + 3) * (shape.inner + shape.width))

    def shared_statistics(self, passages: pd.DataFrame | None) -> list[tuple[object, ...]]:
        tokens = self.sampled_tokens if passages is None else self.statistics_tokens
        return [("key statistics", layer, tokens, passages) for layer in self.layers]

    def check_editable(self, model: ModelInfo, passages: pd.DataFrame | None) -> None:
        if model.architecture not in EDITABLE:
            raise ConfigError(
                f"A {model.architecture} model can be measured but not changed by editing. "
                f"Use one of: {', '.join(EDITABLE)}."
            )
        if self.editor == "alphaedit" and self.statistics_weight != "auto":
            raise ConfigError("AlphaEdit has no λ: set statistics_weight=auto. Its own ρ is null_space.penalty.")
        if self.editor == "memit" and (self.null_space.threshold, self.null_space.penalty) != ("auto", "auto"):
            raise ConfigError("The null_space options are AlphaEdit's. Add editor=alphaedit, or leave them at auto.")
        check_unquantized(model, "edited")
        # What is added to the last block's output at the subject reaches no later token.
        if not all(0 <= layer < model.layers - 1 for layer in self.layers):
            raise ConfigError(
                f"layers={list(self.layers)} is out of range. This model has {model.layers} layers, of which the last "
                f"cannot take an edit: choose from 0 to {model.layers - 2}."
            )
        if passages is not None:
            width, words = max(input_widths(model)), passages["text"].str.split().str.len().cumsum()
            enough = passages["text"][words.shift(fill_value=0) < width]  # a word has at least one token
            if (tokens := sum(map(len, pieces(model.tokenizer, enough.tolist())))) < width:
                raise ConfigError(
                    f"The key statistics have a width of {width:,}, and the corpus has only {tokens:,} tokens to "
                    "calibrate on, so edits would damage other text. Use a longer corpus, such as corpus=wikitext2."
                )

    def _tokens(self, width: int, passages: pd.DataFrame | None) -> int:
        """The tokens behind the key statistics. With fewer than the keys' width, most directions look unused."""
        asked = self.sampled_tokens if passages is None else self.statistics_tokens
        return asked if asked >= width else ENLARGED * width

    def write(
        self,
        model: Model,
        edits: Sequence[Edit],
        names: Sequence[str],
        passages: pd.DataFrame | None,
        context: Context,
        gaps: Callable[[list[Edit]], np.ndarray] | None = None,
    ) -> Outcome:
        """Edit the model in place. If anything fails, its weights are as they were. Messages use the edits' `names`.

        `gaps` measures, for some edits, what each is to bring to zero. No update may then push its own gaps past that.
        """
        before = probabilities(model, edits)
        prefixes = sample_prefixes(model, context.seed)
        subjects = [Subject.of(model, group, prefixes) for group in by_subject(edits)]
        text = general_text(model, passages, self._tokens(max(input_widths(model.info)), passages), context)
        held = [
            followed(model, each.edits[0], piece) for each, piece in zip(subjects, unrelated(text, True), strict=False)
        ]
        layers = [self._layer(model, index, subjects, text, context) for index in sorted(set(self.layers))]
        size = len(subjects) if self.batch_size == "all" else self.batch_size
        monitor = CollapseMonitor(model, text, self.collapse_ratio, stop=self.on_collapse == "stop")
        name_of = dict(zip(edits, names, strict=True))
        written: dict[Edit, dict[str, float]] = {}
        weights = [layer.weights for layer in layers]
        with restored_on_failure(weights), progress("Editing", total=len(subjects), unit="subjects") as bar:
            for start in range(0, len(subjects), size):
                batch = subjects[start : start + size]
                targets: list[torch.Tensor] = []
                for first in range(0, len(batch), SEARCHED_TOGETHER):
                    some = batch[first : first + SEARCHED_TOGETHER]
                    own = held[start + first :][: len(some)]
                    targets.extend(self._targets(model, some, own, layers[-1].index, start + first, context))
                    bar.update(len(some))
                watched = gaps and partial(gaps, [edit for subject in batch for edit in subject.edits])
                for subject, norms_of in zip(batch, write_batch(model, layers, batch, targets, watched), strict=True):
                    written |= dict.fromkeys(subject.edits, norms_of | {"edits_of_subject": len(subject.edits)})
                firsts = [subject.edits[0] for subject in batch]
                norms = [written[edit]["update_norm"] for edit in firsts]
                monitor.written([name_of[edit] for edit in firsts], norms, last=start + size >= len(subjects))
            after = probabilities(model, edits)
            rows = [followed(model, edit, piece) for edit, piece in zip(edits, unrelated(text, False), strict=False)]
            spill = spills(model, rows, layers)
            alone = spills(model, [Row([row.ids[0], *row.ids[row.target :]], 0, 1) for row in rows], layers)
        facts = {label: value for layer in layers for label, value in layer.solver.facts.items()}
        facts["Tokens behind the key statistics"] = sum(map(len, text))
        facts["Calibration perplexity after ÷ before"] = monitor.ratio
        facts["Mean spill after an edit's sentence (nats a token)"] = float(spill.mean())
        facts["The same with nothing before the text"] = float(alone.mean())
        figures = pd.DataFrame([written[edit] for edit in edits]).assign(spill=spill)
        outcome = describe_effects(edits, before, after, figures, facts)
        warnings = [*monitor.warnings, *(each for layer in layers for each in layer.solver.warnings), *outcome.warnings]
        return replace(outcome, artifacts=[*outcome.artifacts, monitor.artifact()], warnings=warnings)

    def _layer(
        self, model: Model, index: int, subjects: list[Subject], text: list[list[int]], context: Context
    ) -> Layer:
        weights = matrix(architecture_of(model.info).projection(model.network, index))
        moment = key_statistics(model, text, index, context).to(weights.device)
        keys = subject_keys(model, subjects, index)
        if self.editor == "alphaedit":
            return Layer(index, weights, alphaedit(index, moment, keys, self.write_share, self.null_space))
        return Layer(index, weights, memit(index, moment, keys, self.write_share, self.statistics_weight))

    def _targets(
        self, model: Model, subjects: list[Subject], held: list[Row], layer: int, first: int, context: Context
    ) -> torch.Tensor:
        """Find the subjects' target vectors, and save them for a restarted job, since they are most of the cost."""
        file = context.scratch / f"targets-{first}.safetensors"
        if not is_whole(file):
            targets = target_vectors(model, subjects, layer, self.target, held)
            with checksummed(file) as draft:
                save_file({"z": targets}, draft)
        return load_file(file)["z"]
