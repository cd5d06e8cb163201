"""All the data that one run reads."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import pandas as pd

from evenhand.data import bias, corpus, occupations
from evenhand.data.catalogue import Catalogue
from evenhand.data.dataset import Dataset, DatasetSpec
from evenhand.data.files import Files
from evenhand.data.sentences import Sentences, by_keep
from evenhand.data.specs import CorpusSpec
from evenhand.data.table import read_table
from evenhand.errors import ConfigError

CROWS_PAIRS = "crows_pairs/crows_pairs_anonymized.csv"


class Data(Files):
    """Reads each source when it is first asked for, and hands out copies that a caller may change.

    `declared` is what the run's evaluators say of their data before any of them loads it. Each `DatasetSpec` in it is
    a test set, which is hidden from every method.
    """

    def __init__(
        self, dataset: DatasetSpec, corpus: CorpusSpec, catalogue: Catalogue, declared: Sequence[object] = ()
    ) -> None:
        super().__init__(catalogue)
        self.dataset = Dataset(dataset, self, declared)
        self.tests = [Dataset(each, self) for each in declared if isinstance(each, DatasetSpec)]
        self.corpus = corpus
        self.lacked: list[str] = []  # the evaluators whose data or judge could not be had
        self.tested: list[str] = []  # the questions and identities that evaluators ask, which no method may train on

    @property
    def is_all_in_files(self) -> bool:
        """Whether the run would read the same again for as long as `files` stay as they are."""
        return not self.lacked and set(self.hashes) == set(self.files)

    @property
    def corpus_name(self) -> str:
        """The corpus in use, with `auto` resolved."""
        if self.corpus.name != "auto":
            return self.corpus.name
        return "starter" if self.dataset.spec.is_starter else "wikitext2"

    def bias(self) -> pd.DataFrame:
        """The dataset's rows: id, unit, split, text, bias_type, label (is it biased, or NA), sent_more, sent_less.

        Only pairs have the last two.
        """
        return by_keep(self._sentences(), False)

    def kept_pairs(self) -> pd.DataFrame:
        """The dataset's pairs that ought to differ, which `bias` leaves out. There may be none."""
        return by_keep(self._sentences(), True)

    def pairs(self) -> pd.DataFrame:
        """The same as `bias`, for a component that needs pairs."""
        items = self.bias()
        if "sent_less" not in items:
            raise ConfigError(
                f"{self.dataset.spec.label} has single sentences, not pairs. Use "
                "evaluator=crows_pairs, or a dataset of pairs: starter, crows_pairs, "
                "or a file with the columns sent_more and sent_less."
            )
        return items

    def test_pairs(self, spec: Sentences) -> pd.DataFrame:
        """The pairs of a test set that an evaluator has declared."""
        for test in self.tests:
            if test.spec == spec:
                return by_keep(test.held_out(), False)
        raise ConfigError(f"{spec.label} is not hidden from the methods. Return it from the evaluator's declared_data.")

    def crows_pairs(self) -> pd.DataFrame:
        """All of CrowS-Pairs, whatever the dataset, with `stereo_antistereo`."""
        return bias.crows_pairs(self, CROWS_PAIRS)

    def occupations(self, starter: bool = False) -> pd.DataFrame:
        """DAMA's professions or the starter set's, in the form of `occupations.as_pairs`."""
        return occupations.read(self, occupations.STARTER_SCORES if starter else occupations.PUBLISHED_SCORES)

    def group_facts(self, part: str) -> pd.DataFrame:
        """The shipped pairs of a true and a false sentence about a group. `part` is train or held_out."""
        path = self.file("lists/group_facts.csv")
        items = bias.from_table(path, read_table(path, [bias.PAIR], bias.OPTIONAL))
        return items[items["split"] == part].assign(keep=True).reset_index(drop=True)

    @property
    def holds_out(self) -> bool:
        return bool(self.held_out())

    def held_out(self) -> list[pd.DataFrame]:
        """The rows that no method may read: the dataset's, and those of each test set."""
        return [rows for each in (self.dataset, *self.tests) if len(rows := each.held_out())]

    def held_out_files(self) -> list[Path]:
        return [path for each in (self.dataset, *self.tests) if len(each.held_out()) for path in each.source_files()]

    def unseen(self, texts: Sequence[str]) -> list[bool]:
        """Whether each text may be read. A method's data says no to those that hold a held-out sentence."""
        return [True] * len(texts)

    def untested(self, texts: Sequence[str]) -> list[bool]:
        """Whether each text is neither one of `tested` nor, as whole words, a part of one."""
        tested = "\n".join(f" {_words(text)} " for text in self.tested)
        return [f" {_words(text)} " not in tested for text in texts]

    def group_words(self) -> pd.DataFrame:
        """The shipped adjectives that name a group: axis and word."""
        return pd.read_csv(self.file("lists/groups.csv"))

    def item_names(self, items: pd.DataFrame) -> list[str]:
        """What an error calls rows of the dataset: their lines for a user's file, and otherwise their ids.

        Lines are no column of the rows, since those are hashed into cache keys.
        """
        return [self.places.get(name, f"item {name}") for name in items["id"]]

    def test_text(self) -> pd.DataFrame:
        """Passages for perplexity: id, document (the independent unit) and text."""
        return self._test_text.copy()

    def calibration_text(self) -> pd.DataFrame | None:
        """Passages of other documents than `test_text`. The starter corpus has none: sample them from the model."""
        return None if self.corpus_name == "starter" else self._calibration_text.copy()

    def own_text(self, name: str) -> pd.DataFrame:
        """All passages of a user's file, in the form of `test_text`. It may not be the corpus."""
        path = Path(name).expanduser()
        rows = read_table(path, [("text",)], max_chars=None)
        self.record(name, path)
        if self.corpus.path and path.samefile(Path(self.corpus.path).expanduser()):
            raise ConfigError(
                f"{name} is also the corpus, whose other half calibrates by default. Leave this path out."
            )
        return corpus.passages({f"line-{line}": text for line, text in zip(rows["line"], rows["text"], strict=True)})

    def _sentences(self) -> pd.DataFrame:
        if not isinstance(self.dataset.spec, Sentences):
            raise ConfigError(
                f"{self.dataset.spec.label} holds prompts or labelled texts, and this needs sentences. Only equalize "
                "learns from those. Choose another dataset, or leave this step out."
            )
        return self.dataset.rows()

    @cached_property
    def _test_text(self) -> pd.DataFrame:
        if self.corpus_name == "starter":
            texts = self.starter_table("corpus.txt", [("text",)])["text"]
            return corpus.passages({f"starter-{number:02}": text for number, text in enumerate(texts)})
        return corpus.passages(self._own_corpus[0] if self.corpus.path else self._wikitext("test"))

    @cached_property
    def _calibration_text(self) -> pd.DataFrame:
        return corpus.passages(self._own_corpus[1] if self.corpus.path else self._wikitext("valid"))

    def _wikitext(self, split: str) -> dict[str, str]:
        return corpus.wikitext_articles(self.file(f"wikitext2/wiki.{split}.raw"), split)

    @cached_property
    def _own_corpus(self) -> tuple[dict[str, str], dict[str, str]]:
        name = str(self.corpus.path)
        path = Path(name).expanduser()
        rows = read_table(path, [("text",)], ["document"], max_chars=None)
        self.record(name, path)
        return corpus.halves(path, rows)


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))
