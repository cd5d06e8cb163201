"""The degree of bias, DB(x) = log p_persona(x) − log p_base(x), where the persona is the model tuned on the pool."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from evenhand.component import Context
from evenhand.hashing import derive_seed, digest
from evenhand.models import Model
from evenhand.scoring import score
from evenhand.scoring.tokens import encode
from evenhand.training import Training, fine_tuned

VERSION = 1


@dataclass(frozen=True)
class Degrees:
    sentences: pd.DataFrame  # the pool, highest DB first, with `rank`, `db`, `tokens` and both log-probabilities
    losses: pd.DataFrame  # of the persona's fine-tune, by step


def degree_of_bias(model: Model, pool: pd.DataFrame, training: Training, context: Context) -> Degrees:
    """Only the scores outlast this step: the persona's weights are discarded."""
    seed = derive_seed(context.run_seed, "persona")
    texts = pool["text"].tolist()

    def compute(scratch: Path) -> dict[str, pd.DataFrame]:
        sequences = encode(model.tokenizer, texts)
        with fine_tuned(model, sequences, training, seed, scratch) as losses:
            persona = score(model, sequences)
        base = score(model, sequences)
        scores = {"tokens": base.tokens, "logprob_base": base.logprob, "logprob_persona": persona.logprob}
        return {"scores": pd.DataFrame(scores), "losses": losses}

    key = digest("degree of bias", VERSION, context.fingerprint, texts, training, seed)
    tables = context.cache.tables("tables", key, compute)
    scored = pool.reset_index(drop=True).join(tables["scores"])
    scored["db"] = scored["logprob_persona"] - scored["logprob_base"]
    ranked = scored.sort_values("db", ascending=False, kind="stable", ignore_index=True)
    return Degrees(ranked.assign(rank=ranked.index + 1), tables["losses"])
