"""Search for biased prompts, or read them; then fine-tune on them."""

import math
from dataclasses import dataclass
from itertools import chain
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
from evenhand.methods.auto_debias.lists import Bias, WordLists
from evenhand.methods.auto_debias.search import FEWEST_TO_RACE, PromptScorer, best_prompts, extended
from evenhand.methods.auto_debias.tuning import ANCHOR_WINDOWS, Anchor, Tuning, examples, tune
from evenhand.methods.general_text import general_windows, reading_work
from evenhand.methods.strength import Scalable
from evenhand.models import Kind, ModelInfo, Part
from evenhand.options import options
from evenhand.results.artifact import Artifact, loss_curve
from evenhand.scoring.masked import Frame
from evenhand.scoring.work import Work, WorkCounter
from evenhand.support.hashing import derive_seed
from evenhand.training.recipe import check_unquantized
from evenhand.training.work import on_all_weights

AROUND_PROMPT = 4  # tokens in a text beside the group word and the prompt: the mask, a full stop and two special ones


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
        check_unquantized(model, "fine-tuned")
        lists, lexicon = WordLists(data, self.word_lists, self.bias), Lexicon(model.tokenizer)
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
        """A race scores most candidates on one or two sets of group words, and only a few on all of them."""
        how, words, sets = self.search, len(inputs.vocabulary), len(inputs.search_groups)
        groups, keep, anchored = len(inputs.groups[0]), how.keep or how.beam, bool(self.anchor_weight)
        searched = [n for n in range(1, how.length + 1) for _ in range(min(keep, words**n))]
        lengths = [len(ids) for _, ids in inputs.prompts] or searched
        length = AROUND_PROMPT + fmean(lengths) + fmean(map(len, chain(*inputs.groups)))

        candidates = words * sum(min(how.beam, words**n) for n in range(how.length))
        raced = 1.5 * candidates + how.length * max(3 * keep, FEWEST_TO_RACE) * sets
        search = counter.passes(min(candidates * sets, raced if how.racing else math.inf) * groups * length, 0, length)

        pool, size = len(lengths) * len(inputs.groups), self.tuning.batch_size
        steps, texts = self.tuning.epochs * max(1, pool // size), groups * min(size, pool)
        step = counter.passes(texts * length, texts, length, texts * length) * (1 + bool(self.tuning.pooler_weight))
        anchor = reading_work(counter, ANCHOR_WINDOWS * anchored, ANCHOR_WINDOWS)
        tuning = on_all_weights(counter, (step + anchor) * steps, steps) + anchor * steps
        return search + tuning.holding(4 * counter.shape.parameters * anchored)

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
        """Run the beam search, and return a table with the columns prompt, tokens, words and divergence.

        Each round is cached, and serves every seed and every fine-tune.
        """
        scorer, how = PromptScorer(model, inputs.search_groups, inputs.stereotypes, self.divergence), self.search
        keep = how.keep or how.beam

        def after(beam: list[Tokens]) -> pd.DataFrame:
            def compute(_: object) -> pd.DataFrame:
                candidates = extended(beam, list(inputs.vocabulary))
                best = best_prompts(scorer, candidates, max(keep, how.beam), how.racing, derive_seed(beam))
                rows = [(" ".join(inputs.vocabulary[i] for i in ids), list(ids), len(ids), d) for ids, d in best]
                return pd.DataFrame(rows, columns=["prompt", "tokens", "words", "divergence"])

            deciding = scorer.groups, scorer.stereotypes, scorer.form, list(inputs.vocabulary.items()), how.racing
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
