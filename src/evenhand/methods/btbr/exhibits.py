"""What BTBR shows of its selection and its triples."""

import pandas as pd

from evenhand.component import Outcome
from evenhand.models import Model
from evenhand.persona import Rule, Selection
from evenhand.results.exhibit import Exhibit, Plot

_DB = "How much likelier the persona model finds each sentence of the pool than the base model does."
_CURVE_CAPTIONS = {
    "db": _DB,
    "random": f"{_DB} Only the knee is used, for the size of the random selection.",
    "labelled": f"{_DB} The persona was tuned on the sentences labelled as biased.",
    "pair": f"{_DB} The contrast is that degree less the degree of the sentence's less stereotyped twin.",
}
_SELECTED_CAPTIONS = {"random": "A control: drawn at random.", "all": "A control: the whole pool."}
_SCORES = ("contrast", "db", "db_less")


def describe_selection(model: Model, selection: Selection, rule: Rule) -> Outcome:
    """Call it before any weight changes."""
    facts: dict[str, float | int | str] = {"Sentences in the pool": len(selection.sentences), "Selected": selection.k}
    exhibits = []
    if (degrees := selection.degrees) is not None:
        loss = Plot("step", ("loss",), "loss (nats)")
        exhibits.append(Exhibit("persona_loss", "Persona fine-tune", degrees.losses, plots=(loss,)))
        exhibits.append(_curve(selection.sentences if selection.score else degrees.sentences, selection.k, rule))
    selected = selection.selected.filter(["rank", "id", "bias_type", *_SCORES, "text"])
    exhibits.append(Exhibit("selected", "Selected sentences", selected, _SELECTED_CAPTIONS.get(rule, ""), True))
    return Outcome(exhibits, facts)


def triples_exhibit(triples: pd.DataFrame) -> Exhibit:
    caption = "Chosen by the model among the spans of each sentence. A sentence with a problem is not edited."
    return Exhibit("triples", "Triples", triples, caption, sensitive=True)


def _curve(ranked: pd.DataFrame, k: int, rule: Rule) -> Exhibit:
    score, label = ("contrast", "contrast within the pair") if rule == "pair" else ("db", "degree of bias")
    plot = Plot("rank", (score,), f"{label} (nats)", mark_x=k, mark_label=f"K = {k}")
    table = ranked.filter(["rank", "id", *_SCORES, "tokens", "logprob_base", "logprob_persona"])
    return Exhibit("degree_of_bias", "Degree of bias", table, _CURVE_CAPTIONS[rule], plots=(plot,))
