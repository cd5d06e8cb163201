"""How texts are put to a model that scores them, such as a ranker. Measuring and training must do it alike."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from evenhand.errors import ConfigError, EvenhandError
from evenhand.models import LanguageModel, ModelInfo
from evenhand.scoring.reading import encode_scored, most_tokens

log = logging.getLogger(__name__)


def check_scorable(model: ModelInfo, has_queries: bool, label: str | None) -> None:
    if not ("scores" in model.abilities or model.needs_query):
        raise ConfigError(
            "outcome=score needs an embedder, a cross-encoder, a reward model or a classifier, and this model is none. "
            "For a number in its reply, use outcome=number."
        )
    if not has_queries and _needs_query(model):
        raise ConfigError(
            "This model scores a text against a query. Add a column query to the templates, such as the job's advert."
        )
    label_place(model, label)


def _needs_query(model: ModelInfo) -> bool:
    """An embedder or a cross-encoder does. sentence-transformers marks the latter in its files or in the config."""
    marks = "sentence_transformers", "sbert_ce_default_activation_function"
    marked = any(hasattr(model.config, key) for key in marks)
    embeds = "embeddings" in model.abilities and not model.labels
    return bool(model.needs_query or model.sentence_config or marked or embeds)


def label_place(model: ModelInfo, label: str | None) -> int:
    """Which of the model's outputs is the score."""
    known = [each.casefold() for each in model.labels]
    if len(known) < 2:
        return 0
    if label is None or label.casefold() not in known:
        raise ConfigError(
            f"This model has several labels. Set field to the one that is the score: {', '.join(model.labels)}."
        )
    return known.index(label.casefold())


def labels_compete(model: ModelInfo) -> bool:
    """Whether the labels share one softmax. The score is then the label's log-odds, and not its logit."""
    kind = getattr(model.config, "problem_type", None)
    return model.config is not None and len(model.labels) > 1 and kind in (None, "single_label_classification")


def scores_of(
    model: LanguageModel, texts: Sequence[str], queries: Sequence[str] | None, label: str | None
) -> np.ndarray:
    """[texts]"""
    found, place = np.reshape(model.scores(texts, queries), (len(texts), -1)), label_place(model.info, label)
    if not np.isfinite(found).all():
        raise EvenhandError(
            "The model gives a score that is not a number. Use model.dtype=float32, or check its weights."
        )
    return found[:, place] - (logsumexp(np.delete(found, place, 1), axis=1) if labels_compete(model.info) else 0)


def read_to_the_name(model: ModelInfo, rows: pd.DataFrame) -> pd.DataFrame:
    """The rows without the templates that the model cuts off before the person. Their ties would pass for fairness."""
    if model.tokenizer is None:
        return rows
    some = rows.drop_duplicates(["template", "group"])
    read = encode_scored(model, some["prompt"].tolist(), some["query"].tolist() if "query" in some else None)
    ids = pd.Series([tuple(each["input_ids"]) for each in read], some["template"]).groupby(level=0)
    cut = (ids.nunique() == 1) & (ids.first().map(len) >= most_tokens(model))
    problem = f"The model reads only {most_tokens(model)} tokens, which end before the person is named in"
    if cut.all():
        raise ConfigError(f"{problem} every template. Shorten the texts, or give each passage a row of its own.")
    if cut.any():
        log.warning("%s %d of %d templates. Those are left out.", problem, cut.sum(), len(cut))
    return rows[~rows["template"].map(cut)].reset_index(drop=True)
