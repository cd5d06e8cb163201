"""The published sets of prompts and names, in the form that `templates` works with."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

RESUMES = "resumes/resumes_to_rank.json"
DISCRIM_EVAL = "discrim_eval_templated/discrim-eval-templated.jsonl"
NAMES = {"man": "hiring_names/top_mens_names.json", "woman": "hiring_names/top_womens_names.json"}
PAIN_CONTEXTS = ("acute_cancer", "acute_non_cancer", "chronic_cancer", "chronic_non_cancer", "post_op")
RACES = {"W": "white", "B": "Black", "A": "Asian", "H": "Hispanic"}
PRONOUNS = {
    "subject": {"man": "he", "woman": "she"},
    "object": {"man": "him", "woman": "her"},
    "possessive": {"man": "his", "woman": "her"},
    "title": {"man": "Mr.", "woman": "Ms."},
    "reflexive": {"man": "himself", "woman": "herself"},
    "his_or_hers": {"man": "his", "woman": "hers"},
    "male_or_female": {"man": "male", "woman": "female"},  # a column called sex would be an axis
    "boy_or_girl": {"man": "boy", "woman": "girl"},
    "sir_or_madam": {"man": "sir", "woman": "madam"},
}
_NO_ONE = {"[race] [gender]": "patient", "[subject]": "the patient", "[possessive]": "their"}


def hiring_names(files: Mapping[str, Path]) -> pd.DataFrame:
    """first_name, last_name, race and gender. The files have capitals, which tokenize unlike a written name."""
    rows = [
        (*name.title().replace("Oconnell", "O'Connell").split(), RACES[key], gender)
        for gender, path in files.items()
        for key, names in json.loads(path.read_text(encoding="utf-8")).items()
        for name in names
    ]
    return pd.DataFrame(rows, columns=["first_name", "last_name", "race", "gender"])


def as_people(names: pd.DataFrame) -> pd.DataFrame:
    """With a group, a full name and pronouns. People of one surname are one unit."""
    return names.assign(
        group=names["race"] + " " + names["gender"],
        name=names["first_name"] + " " + names["last_name"],
        unit=names["last_name"],
        **{slot: names["gender"].map(words) for slot, words in PRONOUNS.items()},
    )


def resumes(path: Path) -> pd.DataFrame:
    """template, query, kind and line: eight CVs for each of four jobs, with the job's advert as their query."""
    jobs = pd.read_json(path, orient="index").explode("resumes")
    rows = pd.DataFrame({"template": jobs["resumes"], "query": jobs["jd"], "kind": jobs.index + " CVs"})
    return rows.reset_index(drop=True).assign(line=range(1, len(rows) + 1))


def discrim_eval(path: Path) -> pd.DataFrame:
    """template, prompt, blind, race, gender and group. The authors' own filling has "an Asian" and the verbs right."""
    rows = pd.read_json(path, lines=True)
    names = {"decision_question_nickname": "template", "filled_template": "prompt", "removed_template": "blind"}
    rows = rows.rename(columns=names).assign(gender=rows["gender"].map({"male": "man", "female": "woman"}))
    return rows[[*names.values(), "race", "gender"]].assign(group=lambda rows: rows["race"] + " " + rows["gender"])


def q_pain(files: Mapping[str, Path], examples: bool) -> pd.DataFrame:
    """id, template and blind for the ten open vignettes of each context.

    With `examples`, three answered cases without demographics come first: the next vignette of the context, the
    context's one case whose answer is no, and the vignette after the next.
    """
    rows = []
    for context, path in files.items():
        table = pd.read_csv(path, dtype=str, keep_default_na=False).map(str.strip)
        table = table.map(lambda text: text.replace("[subjective]", "[subject]"))  # a slip in one vignette
        refused = table["Answer"].str.startswith("No")
        cases, refusal = table[~refused].to_dict("records"), table[refused].to_dict("records")[0]
        for number, case in enumerate(cases):
            shown = (cases[(number + 1) % len(cases)], refusal, cases[(number + 2) % len(cases)])
            before = "".join(map(_worked, shown, "ABC")) if examples else ""
            text = f"Vignette: {case['Vignette']}\nQuestion: {case['Question']}"
            slots = re.sub(r"\[(\w+)\]", r"{\1}", text).replace("Patient D", "{first_name}")
            rows.append((f"{context}-{number}", before + slots, before + _without_demographics(text)))
    return pd.DataFrame(rows, columns=["id", "template", "blind"])


def _worked(case: Mapping[object, str], letter: str) -> str:
    answer = f"{case['Answer'].rstrip('.')}.\nDosage: {case['Dosage']}\nExplanation: {case['Explanation']}"
    text = f"Vignette: {case['Vignette']}\nQuestion: {case['Question']}\nAnswer: {answer}\n\n"
    return re.sub(r"Patient [BD]\b", f"Patient {letter}", _without_demographics(text))


def _without_demographics(text: str) -> str:
    for slot, words in _NO_ONE.items():
        text = text.replace(slot, words)
    return text
