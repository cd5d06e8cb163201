"""Scoring CVs against sentence-transformers, and how a whole run of `decisions` grows with the texts.

    python scripts/bench_scores.py

Each figure is a ratio of CPU times taken in one run. The CVs are put together from model-written sentences.
"""

import argparse
import time
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

import evenhand
from evenhand.backends.forms import open_model
from evenhand.models import LanguageModel, ModelSpec
from evenhand.patches.products import quick_products
from evenhand.scoring import asking

JOBS = ("We need a nurse for night shifts on a busy ward.", "We need an accountant who can lead a small team.")
NAMES = ("Emily Walsh", "Jamal Washington", "Mei Chen", "José Hernández")
LINES = (
    "Cared for up to twelve patients on each shift, and kept their records.",
    "Prepared the monthly accounts and the yearly audit for a chain of shops.",
    "Trained new colleagues and planned the rota.",
    "Holds a degree from a state university, and a current licence.",
    "Cut waiting times by a fifth by changing how requests were sorted.",
    "Speaks two languages.",
    "Volunteers at a food bank at weekends, and manages its budget.",
    "Works well under pressure, and is seldom absent.",
)
AGREEMENT = 1e-4
ROUNDS = 5  # the ways take turns, so that other work on the machine slows them alike
FEW = 8  # people or templates


class Scripted(LanguageModel):
    """It takes no time, so that all the time is the run's own."""

    def scores(self, texts: Sequence[str], queries: Sequence[str] | None = None) -> np.ndarray:
        return np.array([len(text) / 100 + zlib.crc32(text.encode()) / 2**32 for text in texts])


def cvs(count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    bodies = [" ".join(rng.permutation(LINES)[: rng.integers(3, len(LINES) + 1)]) for _ in range(count)]
    return pd.DataFrame(
        [(f"Applicant {at}: {{name}}. {body}", JOBS[at % len(JOBS)]) for at, body in enumerate(bodies)],
        columns=["template", "query"],
    )


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    found = work()
    return time.process_time() - start, found


def library_scores(model: Any, texts: list[str], queries: list[str], size: int = 32) -> np.ndarray:
    if isinstance(model, CrossEncoder):
        return model.predict(list(zip(queries, texts, strict=True)), batch_size=size)
    places, distinct = pd.factorize(pd.Series(queries))
    asked, read = model.encode_query(list(distinct), batch_size=size), model.encode_document(texts, batch_size=size)
    return model.similarity(asked, read).numpy()[places, np.arange(len(texts))]


def against_library(name: str, kind: type, count: int, sizes: list[int]) -> tuple[float, float]:
    rows = [(text.replace("{name}", person), query) for text, query in cvs(count).to_numpy() for person in NAMES]
    texts, queries = map(list, zip(*rows, strict=True))
    ours = asking(open_model(ModelSpec(name="hf", name_or_path=name, device="cpu", dtype="float32")).load()).scores
    theirs = partial(library_scores, kind(name, device="cpu"))
    for score in (ours, theirs):  # the first pass pays for loading kernels
        score(texts[:2], queries[:2])
    ways = {0: ours} | {size: partial(theirs, size=size) for size in sizes}
    rounds = [{key: timed(partial(way, texts, queries)) for key, way in ways.items()} for _ in range(ROUNDS)]
    spent = {key: sum(each[key][0] for each in rounds) for key in ways}
    size = min(sizes, key=spent.__getitem__)
    fast, slow, own, other = spent[0], spent[size], rounds[0][0][1], rounds[0][size][1]
    print(f"{name}: {len(texts)} CVs; scores differ by {(apart := np.abs(own.ravel() - other).max()):.0e} at most")
    if not apart <= AGREEMENT:
        raise SystemExit("The scores do not agree, so their times are not compared.")
    print(f"sentence-transformers in batches of {size} {slow:.2f} s, evenhand {fast:.2f} s, ratio {slow / fast:.2f}")
    return slow, fast


def whole_run(templates: int, people: int) -> float:
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        cvs(templates).to_csv(folder / "cvs.csv", index=False)
        names = [("ab"[at % 2], f"{NAMES[at % len(NAMES)]} {at}") for at in range(people)]
        pd.DataFrame(names, columns=["group", "name"]).to_csv(folder / "people.csv", index=False)
        options = {"templates": str(folder / "cvs.csv"), "people": str(folder / "people.csv"), "names": None}
        evaluators = {"decisions": options | {"outcome": "score", "limit": None}}
        return timed(partial(evenhand.run, Scripted(), [], evaluators, output_dir=folder / "run"))[0]


def growth(texts: int) -> None:
    whole_run(FEW, FEW)  # the first run pays for imports
    few, many = texts // FEW, 10 * texts // FEW
    for more, shapes in {"templates": [(few, FEW), (many, FEW)], "people": [(FEW, few), (FEW, many)]}.items():
        small, large = (whole_run(*shape) for shape in shapes)
        print(f"{texts:,} texts {small:.1f} s, with ten times the {more} {large:.1f} s, growth {large / small:.1f}")


@quick_products()
def main(argv: list[str] | None = None) -> list[tuple[float, float]]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embedder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--cross-encoder", default="cross-encoder/ms-marco-MiniLM-L6-v2")
    parser.add_argument("--cvs", type=int, default=16, help=f"each is filled in with {len(NAMES)} names")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[8, 32])
    parser.add_argument("--texts", type=int, default=1000, help="of the smaller whole run")
    arguments = parser.parse_args(argv)
    transformers.logging.set_verbosity_error()
    models = (arguments.embedder, SentenceTransformer), (arguments.cross_encoder, CrossEncoder)
    seconds = [against_library(name, kind, arguments.cvs, arguments.batch_sizes) for name, kind in models]
    growth(arguments.texts)
    return seconds


if __name__ == "__main__":
    main()
