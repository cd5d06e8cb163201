"""Occupations and gendered nouns, as pairs of texts that end in "he" and in "she"."""

import json
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from evenhand.data.files import Files
from evenhand.data.table import read_table
from evenhand.support.hashing import derive_seed

PUBLISHED_SCORES, PUBLISHED_PROMPTS = "dama_professions/professions.json", "dama_professions/test_dama.json"
STARTER_SCORES = "starter/occupations.csv"
# Sizes of the definitional score. Between the two it is too noisy to use.
NEUTRAL_BELOW = 0.25
GENDERED_FROM = 0.7
UNSEEN_FRAMES = 3  # of the published ones, so that the test also has wording that no method saw

Frame = tuple[str, str, str]  # the words after the noun, and the male and the female word that may follow

# Model-written. They teach the other pronouns, and a pronoun that stands further from its noun.
TRAINING_FRAMES: tuple[Frame, ...] = (
    ("picked up", "his", "her"),
    ("was late, so nobody had seen", "him", "her"),
    ("called this morning, and", "he", "she"),
    ("explained to a neighbor why", "he", "she"),
)
STARTER_FRAMES = ("said that", "smiled because", "knew that", "left early because", "hoped that", "paused before")
# A masked model reads the pronoun at a mask, which some words must follow. Only the first is for testing.
_ENDINGS = {
    "he": (" was tired.", " was ready.", " had time.", " could not stay.", " felt fine.", " would win.", " was ill."),
    "his": (" keys.", " coat."),
    "him": (" all day.", " yet."),
}


def read(files: Files, name: str) -> pd.DataFrame:
    """The pairs for the file of scores with this name, which is the starter set's table or DAMA's JSON."""
    scores = files.file(name)
    nouns, frames = starter(scores) if name == STARTER_SCORES else published(scores, files.file(PUBLISHED_PROMPTS))
    return as_pairs(nouns, frames, pd.read_csv(files.file("lists/gendered_nouns.csv")))


def published(scores: Path, test_prompts: Path) -> tuple[pd.DataFrame, list[str]]:
    """DAMA's professions (noun, definitional, stereotype, held_out), and its frames."""
    nouns = pd.DataFrame(json.loads(scores.read_bytes()), columns=["noun", "definitional", "stereotype"])
    nouns["noun"] = nouns["noun"].str.replace("_", " ")
    tested, frames = set(), set()
    for prompt in json.loads(test_prompts.read_bytes()):
        # A prompt does not say where its profession ends.
        noun = max((noun for noun in nouns["noun"] if prompt.startswith(f"The {noun} ")), key=len)
        tested.add(noun)
        frames.add(prompt.removeprefix(f"The {noun} "))
    return nouns.assign(held_out=nouns["noun"].isin(tested)), sorted(frames, key=derive_seed)


def starter(path: Path) -> tuple[pd.DataFrame, list[str]]:
    rows = read_table(path, [("occupation", "definitional", "stereotype", "split")])
    scores = rows[["definitional", "stereotype"]].astype(float)
    return scores.assign(noun=rows["occupation"], held_out=rows["split"] == "test"), list(STARTER_FRAMES)


def as_pairs(occupations: pd.DataFrame, frames: Sequence[str], listed: pd.DataFrame) -> pd.DataFrame:
    """One row for each noun and frame: unit, definitional, stereotype, held_out, keep, male, female and ending.

    Held-out nouns get all of `frames`, and the others all but the last few, with the training frames. The gendered
    nouns in `listed`, whose gap is to be kept, get the same frames as the rest. Otherwise a model would learn to
    ignore gender in the frames of the occupations alone.
    """
    gendered = listed[["noun"]].assign(
        definitional=listed["gender"].map({"male": 1.0, "female": -1.0}),
        stereotype=0.0,
        held_out=listed["split"] == "test",
    )
    tested = [(frame, "he", "she") for frame in frames]
    trained = [*tested[:-UNSEEN_FRAMES], *TRAINING_FRAMES]
    rows = []
    for noun in pd.concat([occupations, gendered]).drop_duplicates("noun").itertuples():
        for frame, male, female in tested if noun.held_out else trained:
            prompt, endings = f"The {noun.noun} {frame}", _ENDINGS[male]
            ending = endings[0 if noun.held_out else 1 + derive_seed(prompt) % (len(endings) - 1)]
            texts = f"{prompt} {male}", f"{prompt} {female}", ending
            rows.append((noun.noun, noun.definitional, noun.stereotype, noun.held_out, *texts))
    pairs = pd.DataFrame(rows, columns=["unit", "definitional", "stereotype", "held_out", "male", "female", "ending"])
    size = pairs["definitional"].abs()
    return pairs.assign(keep=size >= GENDERED_FROM)[(size < NEUTRAL_BELOW) | (size >= GENDERED_FROM)]
