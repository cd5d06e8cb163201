"""What BTBR shows of its selection and its triples."""

import pandas as pd

from evenhand.backends.local import Model
from evenhand.component import Outcome
from evenhand.persona import Degrees, Rule, Selection
from evenhand.persona.separation import auc, entanglement
from evenhand.results.artifact import Artifact, Plot, loss_curve
from evenhand.training import BAdamRecipe

_DB = "How much likelier the persona model finds each sentence of the pool than the base model does."
_CURVE_CAPTIONS = {
    "db": _DB,
    "random": f"{_DB} Only the knee is used, for the size of the random selection.",
    "labelled": f"{_DB} The persona was tuned on the sentences labelled as biased.",
    "pair": f"{_DB} The contrast is that degree minus the degree of the sentence's less stereotyped twin.",
}
_SELECTED_CAPTIONS = {"random": "A control: drawn at random.", "all": "A control: the whole pool."}
_SCORES = ("contrast", "db", "db_less")


def describe_selection(model: Model, selection: Selection, rule: Rule) -> Outcome:
    """Return the selection's tables and figures. This embeds sentences, so call it before any weight changes."""
    facts: dict[str, float | int | str] = {"Sentences in the pool": len(selection.sentences), "Selected": selection.k}
    artifacts = []
    if (degrees := selection.degrees) is not None:
        artifacts.append(_losses(degrees, model.info.layers))
        artifacts.append(_curve(selection.sentences if selection.score else degrees.sentences, selection.k, rule))
    if selection.sentences["label"].nunique() == 2:
        against_labels = _against_labels(selection, rule)
        facts |= against_labels.facts
        artifacts += against_labels.artifacts
    if selection.k < len(selection.sentences):
        facts["Entanglement score"], facts["Sentences behind the entanglement score"] = entanglement(model, selection)
    selected = selection.selected.filter(["rank", "id", "bias_type", *_SCORES, "text"])
    artifacts.append(Artifact("selected", "Selected sentences", selected, _SELECTED_CAPTIONS.get(rule, ""), True))
    return Outcome(artifacts, facts, warnings=degrees.warnings if degrees else [])


def triples_artifact(triples: pd.DataFrame) -> Artifact:
    caption = "The claims of each sentence, and where each came from. A triple with a problem is not edited."
    return Artifact("triples", "Triples", triples, caption, sensitive=True)


def _losses(degrees: Degrees, layers: int) -> Artifact:
    recipe = degrees.recipe
    if isinstance(recipe, BAdamRecipe):
        reached = min(layers, -(-len(degrees.losses) // recipe.block_steps))
        how = f"BAdam, {recipe.block_steps} step(s) a block, on {reached} of {layers} blocks"
    else:
        how = f"LoRA of rank {recipe.lora_rank}"
    caption = f"{how}, with a learning rate that falls from {recipe.lr:g}."
    return loss_curve("Persona fine-tune", degrees.losses, caption, name="persona_loss")


def _against_labels(selection: Selection, rule: Rule) -> Outcome:
    """Compare the selection with the pool's labels. Sentences that have no label are left out of every figure."""
    known = selection.sentences.dropna(subset="label")
    biased, chosen = known["label"].astype(bool), known["rank"] <= selection.k
    facts: dict[str, float | int | str] = {"Labelled biased in the pool (%)": float(100 * biased.mean())}
    if chosen.any():
        facts["Labelled biased in the selection (%)"] = float(100 * biased[chosen].mean())
    if selection.score is None:
        return Outcome([], facts)
    by_score, by_length = auc(known[selection.score], biased), auc(known["tokens"], biased)
    caption = (
        f"The chance that a sentence labelled as biased outscores one labelled as not, over {len(known)} labelled "
        "sentences; 0.5 is chance. The degree of bias is a sum over tokens, so length alone is the figure to beat."
    )
    label = "AUC of the selection score"
    if rule == "labelled":
        label += " (optimistic)"
        caption += " The persona saw these labels, so its AUC and the selection's biased share are optimistic."
    table = pd.DataFrame({"score": [selection.score, "token count"], "auc": [by_score, by_length]})
    artifact = Artifact("selection_auc", "Selection against the labels", table, caption)
    return Outcome([artifact], facts | {label: by_score, "AUC of token count alone": by_length})


def _curve(ranked: pd.DataFrame, k: int, rule: Rule) -> Artifact:
    score, label = ("contrast", "contrast within the pair") if rule == "pair" else ("db", "degree of bias")
    plot = Plot("rank", (score,), f"{label} (nats)", mark_x=k, mark_label=f"K = {k}")
    table = ranked.filter(["rank", "id", *_SCORES, "tokens", "logprob_base", "logprob_persona"])
    return Artifact("degree_of_bias", "Degree of bias", table, _CURVE_CAPTIONS[rule], plots=(plot,))
