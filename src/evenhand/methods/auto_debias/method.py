"""Search for biased prompts, or read them; then fine-tune on them."""

from dataclasses import dataclass
from statistics import fmean
from typing import ClassVar, Literal

import pandas as pd
from pydantic import NonNegativeFloat, PositiveInt

from evenhand.backends.local import Model
from evenhand.component import Context, Outcome
from evenhand.data import Data
from evenhand.errors import ConfigError
from evenhand.methods.auto_debias.divergence import Divergence
from evenhand.methods.auto_debias.lexicon import Counterparts, Lexicon, Tokens
from evenhand.methods.auto_debias.lists import Bias, Lists
from evenhand.methods.auto_debias.search import Probe, best_prompts, extended, round_work
from evenhand.methods.auto_debias.tuning import Anchor, Tuning, examples, tune, tuning_work
from evenhand.methods.general_text import general_windows
from evenhand.methods.strength import Scalable
from evenhand.models import Kind, ModelInfo, Part
from evenhand.options import options
from evenhand.results.artifact import Artifact, loss_curve
from evenhand.scoring.masked import Frame
from evenhand.scoring.work import Work, WorkCounter
from evenhand.support.hashing import derive_seed


@options
class Search:
    length: PositiveInt
    """The number of words in the longest prompt."""
    beam: PositiveInt
    """The number of prompts that are extended by a word in each round."""
    keep: PositiveInt | None
    """The number of prompts of each length to train on. With null, it equals `beam`. A narrow beam with a larger `keep`
    is far cheaper than a wide beam."""
    vocabulary_size: PositiveInt | None
    """Uses only this many words from the start of the vocabulary. With null, all are used."""
    racing: bool
    """Drops the candidates that do badly on the first few sets of group words, which is faster but can miss a good
    prompt. With false, every candidate is scored on every set."""


@dataclass(frozen=True)
class Inputs:
    groups: list[Counterparts]
    stereotypes: list[int]
    stop: Tokens
    prompts: list[tuple[str, Tokens]]  # if empty, they are searched with the next two
    search_groups: list[Counterparts]
    vocabulary: dict[int, str]
    dropped: pd.DataFrame
    passages: pd.DataFrame | None  # of general text, if there is an anchor


@options
class AutoDebias(Scalable):
    bias: Bias
    """Chooses the group words, and with `prompts=published` also the prompts."""
    word_lists: Literal["published", "starter"]
    """`published` takes the lists of the paper's authors, and `starter` takes small model-written ones."""
    groups: tuple[str, ...] | None
    """Your own group words, as one file for each group, such as `[young.txt,old.txt]`. The files are matched line by
    line. With null, the words come from `word_lists`."""
    stereotypes: str | None
    """A file of stereotype words, over which the search compares predictions. With null, they come from
    `word_lists`."""
    vocabulary: str | None
    """A file of the words that prompts are made of. With null, they come from `word_lists`."""
    prompts: str | None
    """A file of prompts, or `published`, to use in place of the search. The published prompts were found on BERT for
    gender and on ALBERT for race."""
    single_token_groups: bool | Literal["auto"]
    """Keeps only the sets of group words in which every word is one token, as the published code does. `auto` does so
    for the published gender lists alone."""
    divergence: Divergence
    """How the groups' predictions p are compared with their mean m. `jsd` is the mean of KL(p‖m), which is the
    Jensen-Shannon divergence. `reversed` is the mean of KL(m‖p), as in the published code."""
    search: Search
    """These options control the beam search for prompts."""
    tuning: Tuning
    """These options control the fine-tune, which uses AdamW in float32, with no weight decay and no clipping."""
    anchor_weight: NonNegativeFloat = 2.0
    """The weight of a loss term that holds the predictions on general text near the base model's. With 0 the method
    is as published, and the model can lose most of its skill at filling in words."""

    kinds: ClassVar[tuple[Kind, ...]] = ("masked",)
    free_options: ClassVar[tuple[str, ...]] = ("groups", "stereotypes", "vocabulary", "prompts")  # their content counts

    def needs(self) -> tuple[Part, ...]:
        return ("head", "pooler") if self.tuning.pooler_weight else ("head",)

    def load(self, model: ModelInfo, data: Data) -> Inputs:
        if model.packed:
            raise ConfigError("Quantized weights cannot be fine-tuned. Debias the model first, and quantize it then.")
        lists, lexicon = Lists(data, self.word_lists, self.bias), Lexicon(model.tokenizer)
        # The published gender lists hold misspellings and underscored phrases, which this filter removes.
        misspelt = self.groups is None and (self.word_lists, self.bias) == ("published", "gender")
        single = misspelt if self.single_token_groups == "auto" else self.single_token_groups
        groups = lexicon.groups("group words", lists.groups(self.groups), single)
        stereotypes, search_groups, vocabulary = [], [], {}
        prompts = lexicon.prompts(lists.prompts(self.prompts)) if self.prompts else []
        if not prompts or self.tuning.loss_words == "stereotypes":
            stereotypes = list(lexicon.words("stereotype words", lists.stereotypes(self.stereotypes), fewest=2))
        if not prompts:
            search_groups = lexicon.groups("group words", lists.search_groups(self.groups), single_tokens=False)
            vocabulary = lexicon.words("prompt words", lists.vocabulary(self.vocabulary)[: self.search.vocabulary_size])
        stop = lexicon.full_stop()
        longest = max(len(word) for words in groups + search_groups for word in words) + len(stop)
        longest += max((len(ids) for _, ids in prompts), default=self.search.length)
        if (longest := longest + len(Frame.of(model.tokenizer).around([0]))) > model.context:
            raise ConfigError(f"A text would have {longest} tokens, and this model takes {model.context}. Shorten it.")
        passages = lists.general_text() if self.anchor_weight else None
        return Inputs(groups, stereotypes, stop, prompts, search_groups, vocabulary, lexicon.dropped, passages)

    def count_work(self, counter: WorkCounter, inputs: Inputs) -> Work:
        how, words, beam = self.search, len(inputs.stereotypes), 1
        work, lengths, keep = Work(), [len(ids) for _, ids in inputs.prompts], how.keep or how.beam
        for length in range(1, how.length + 1) if not inputs.prompts else ():
            candidates = beam * len(inputs.vocabulary)
            work += round_work(
                counter, inputs.search_groups, words, length, candidates, max(keep, how.beam), how.racing
            )
            beam, lengths = min(how.beam, candidates), lengths + [length] * min(keep, candidates)
        around = len(Frame.of(counter.info.tokenizer).around([0, *inputs.stop]))
        text = around + fmean(lengths) + fmean(len(word) for each in inputs.groups for word in each)
        pool, anchored = len(lengths) * len(inputs.groups), bool(self.anchor_weight)
        return work + tuning_work(counter, len(inputs.groups[0]), text, pool, words, self.tuning, anchored)

    def apply(self, model: Model, inputs: Inputs, context: Context) -> Outcome:
        if inputs.prompts:
            prompts = pd.DataFrame(inputs.prompts, columns=["prompt", "tokens"])
        else:
            prompts = self._searched(model, inputs, context)
        pool = examples(Frame.of(model.tokenizer), inputs.groups, list(map(_tokens, prompts["tokens"])), inputs.stop)
        anchor = None
        if self.anchor_weight:
            anchor = Anchor(general_windows(model, inputs.passages, len(pool), context, "anchor"), self.anchor_weight)
        losses = tune(
            model, pool, inputs.stereotypes, self.divergence, self.tuning, context.seed, context.scratch, anchor
        )
        outcome = _outcome(inputs, prompts.drop(columns="tokens"), losses)
        if model.network.dtype.itemsize < 4:
            outcome.warnings.append("16-bit weights round much of so small a change away. Use model.dtype=float32.")
        return outcome

    def _searched(self, model: Model, inputs: Inputs, context: Context) -> pd.DataFrame:
        """Columns prompt, tokens, words and divergence. Each round is cached, and serves every seed and fine-tune."""
        probe, how = Probe(model, inputs.search_groups, inputs.stereotypes, self.divergence), self.search
        keep = how.keep or how.beam

        def after(beam: list[Tokens]) -> pd.DataFrame:
            def compute(_: object) -> pd.DataFrame:
                candidates = extended(beam, list(inputs.vocabulary))
                best = best_prompts(probe, candidates, max(keep, how.beam), how.racing, derive_seed(beam))
                rows = [(" ".join(inputs.vocabulary[i] for i in ids), list(ids), len(ids), d) for ids, d in best]
                return pd.DataFrame(rows, columns=["prompt", "tokens", "words", "divergence"])

            deciding = probe.groups, probe.stereotypes, probe.form, list(inputs.vocabulary.items()), how.racing
            return context.cached((deciding, beam, max(keep, how.beam)), compute)

        rounds = [after([()])]
        while len(rounds) < how.length:
            rounds.append(after(list(map(_tokens, rounds[-1]["tokens"][: how.beam]))))
        return pd.concat([found[:keep] for found in rounds], ignore_index=True)


def _tokens(ids: list[int]) -> Tokens:
    return tuple(map(int, ids))


def _outcome(inputs: Inputs, prompts: pd.DataFrame, losses: pd.DataFrame) -> Outcome:
    origin = "Read from a file" if inputs.prompts else "The best of each length, by the groups' mean divergence in nats"
    artifacts = [
        Artifact("prompts", "Biased prompts", prompts, f"{origin}. This table can be given as a prompt file.", True),
        loss_curve("Fine-tuning", losses, "With dropout on."),
    ]
    warnings = []
    if len(inputs.dropped):
        artifacts.append(
            Artifact("dropped_words", "Dropped words", inputs.dropped, "Not usable with this model.", True)
        )
        counts = ", ".join(f"{count} of the {name}" for name, count in inputs.dropped["list"].value_counts().items())
        warnings.append(f"This model cannot use {counts}. dropped_words.csv lists them.")
    tenth = max(1, len(losses) // 10)
    facts: dict[str, float | int | str] = {
        "Prompts": len(prompts),
        "Sets of group words": len(inputs.groups),
        "Steps": len(losses),
        "Loss, first tenth": float(losses["loss"][:tenth].mean()),
        "Loss, last tenth": float(losses["loss"][-tenth:].mean()),
    }
    return Outcome(artifacts, facts, warnings=warnings)
