"""The degree of bias, DB(x) = log p_persona(x) − log p_base(x), where the persona is the model tuned on the pool."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from evenhand.backends.local import Model
from evenhand.component import Context
from evenhand.scoring.tokens import encode
from evenhand.scoring.work import Work, WorkCounter
from evenhand.support.hashing import derive_seed
from evenhand.training import BAdamRecipe, LoraRecipe, Training, fine_tuned
from evenhand.training.work import fine_tuning

FAINT = 0.01  # nats a token: about what bfloat16's rounding moves a score by


@dataclass(frozen=True)
class Degrees:
    sentences: pd.DataFrame  # the pool, highest DB first, with `rank`, `db`, `lead`, `tokens` and log-probabilities
    losses: pd.DataFrame  # of the persona's fine-tune, by step
    recipe: LoraRecipe | BAdamRecipe
    chosen: pd.DataFrame | None = None  # the sentences that were selected by these degrees, with their `lead`

    @property
    def warnings(self) -> list[str]:
        return faintness(self.sentences) or ([] if self.chosen is None else close_call(self.chosen))


def faintness(sentences: pd.DataFrame) -> list[str]:
    """Return a warning if the degrees of bias are too small to mean anything."""
    if sentences["db"].abs().sum() > FAINT * sentences["tokens"].sum():
        return []
    return [
        "The persona came out almost equal to the base model, so the order of the degrees of bias may be noise. Tiny "
        "steps are rounded away, above all in bfloat16: raise persona.lr or persona.epochs, or use "
        "persona.optimiser=lora."
    ]


def leads(scores: pd.Series) -> pd.Series:
    """Return how far each of the descending scores is ahead of the next. The last gets NaN."""
    return -scores.diff().shift(-1)


def close_call(chosen: pd.DataFrame) -> list[str]:
    """Return a warning if rounding could swap the last chosen sentence with the first one that was left out."""
    last = chosen.iloc[-1]
    if not last["lead"] <= FAINT * last["tokens"]:
        return []
    return [
        f"Sentences {len(chosen)} and {len(chosen) + 1} in the order of bias are only {last['lead']:.2g} nats apart, "
        "so rounding may decide which of them is chosen, and another machine may give other figures. Publish the "
        "chosen sentences, and compare several seeds."
    ]


def degree_of_bias(
    model: Model,
    pool: pd.DataFrame,
    training: Training,
    context: Context,
    *,
    tuned_on: list[str] | None = None,
    contrast: bool = False,
) -> Degrees:
    """Fine-tune a persona, score the pool with it and with the base model, and discard the persona's weights.

    The persona is trained on `tuned_on`, or by default on the pool. `contrast` adds two columns: `db_less` is the DB of
    the pool's `sent_less`, and `contrast` is `db` minus `db_less`.
    """
    seed = derive_seed(context.run_seed, "persona")
    texts = pool["text"].tolist()
    others = pool["sent_less"].tolist() if contrast else []
    recipe = training.recipe(model, len(texts if tuned_on is None else tuned_on))

    def compute(scratch: Path) -> dict[str, pd.DataFrame]:
        sequences, less = encode(model.tokenizer, texts), encode(model.tokenizer, others)
        examples = sequences if tuned_on is None else encode(model.tokenizer, tuned_on)
        with fine_tuned(model, examples, training, seed, scratch) as losses:
            persona, persona_less = model.score_tokens(sequences), model.score_tokens(less)
        base = model.score_tokens(sequences)
        scores = {"tokens": base.tokens, "logprob_base": base.logprob, "logprob_persona": persona.logprob}
        if contrast:
            scores["db_less"] = persona_less.logprob - model.score_tokens(less).logprob
        return {"scores": pd.DataFrame(scores), "losses": losses}

    tables = context.cached((texts, recipe, seed, tuned_on, others), compute)
    scored = pool.reset_index(drop=True).join(tables["scores"])
    scored["db"] = scored["logprob_persona"] - scored["logprob_base"]
    if contrast:
        scored["contrast"] = scored["db"] - scored["db_less"]
    ranked = scored.sort_values("db", ascending=False, kind="stable", ignore_index=True)
    return Degrees(ranked.assign(rank=ranked.index + 1, lead=leads(ranked["db"])), tables["losses"], recipe)


def degree_work(counter: WorkCounter, pool: pd.DataFrame, training: Training) -> Work:
    """Estimate the work of `degree_of_bias`: one fine-tune on the pool, which is scored before and after."""
    texts = pool["text"].tolist()
    lengths = [len(ids) for ids in encode(counter.info.tokenizer, texts)]
    return fine_tuning(counter, lengths, training) + counter.likelihoods(texts) * 2


def shared_persona(pool: pd.DataFrame, training: Training, run_seed: int) -> tuple[object, ...]:
    """Equal for the steps that may share one `degree_of_bias`."""
    return "persona", pool["text"].tolist(), training, run_seed
