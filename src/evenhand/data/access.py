"""All the data that one run reads."""

import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import pandas as pd

from evenhand.data import bias, corpus, occupations, split, stereoset
from evenhand.data.catalogue import Catalogue, read_members
from evenhand.data.decisions import Divided, Question
from evenhand.data.specs import CROWS_SUBSETS, OCCUPATIONS, CorpusSpec, DatasetSpec
from evenhand.data.table import read_table
from evenhand.errors import ConfigError
from evenhand.support.hashing import file_sha256, subsample
from evenhand.support.words import label_key

log = logging.getLogger(__name__)
STARTER = Path(__file__).with_name("starter")
CROWS_PAIRS = "crows_pairs/crows_pairs_anonymized.csv"
HATE_SPEECH = "hate_speech/hate-speech-dataset.tar.gz"


class Data:
    """Reads each source when it is first asked for, and hands out copies that a caller may change.

    `hashes` has the sha256 of every file read so far. `dataset_used` tells whether anything asked for the dataset.
    """

    def __init__(self, dataset: DatasetSpec, corpus: CorpusSpec, catalogue: Catalogue) -> None:
        self.dataset = dataset
        self.corpus = corpus
        self.catalogue = catalogue
        self.hashes: dict[str, str] = {}
        self.files: dict[str, Path] = {}  # those of them that are files here
        self.lacked: list[str] = []  # the evaluators whose data or judge could not be had
        self.dataset_used = False
        self.divided: Divided | None = None  # with dataset=decisions, what the evaluator has read
        self.paths: list[Path] = []  # one for each time that a file was asked for
        self._files: dict[str, Path] = {}
        self._lines: dict[str, str] = {}  # where a user's rows stand, by id
        self._named: dict[str, str] = {}  # the unit that a user's file gives each row, by id
        self._tests: dict[Path, pd.DataFrame] = {}  # files that an evaluator tests on
        self._sources: list[Path] = []  # the files that the dataset came from

    @property
    def is_all_in_files(self) -> bool:
        """Whether the run would read the same again for as long as `files` stay as they are."""
        return not self.lacked and set(self.hashes) == set(self.files)

    @property
    def corpus_name(self) -> str:
        """The corpus in use, with `auto` resolved."""
        if self.corpus.name != "auto":
            return self.corpus.name
        return "starter" if self.dataset.name.startswith("starter") else "wikitext2"

    def bias(self) -> pd.DataFrame:
        """The dataset: id, text, bias_type, label (is it biased, or NA), and for pairs sent_more and sent_less.

        Rows that are not independent of each other have the same `unit`. Their `split` is train or held_out.
        """
        return self._rows().query("not keep").reset_index(drop=True)

    def kept_pairs(self) -> pd.DataFrame:
        """The dataset's pairs that ought to differ, which `bias` leaves out. There may be none."""
        return self._rows().query("keep").reset_index(drop=True)

    def test_pairs(self, name: str) -> pd.DataFrame:
        """The pairs of a user's file. Its sentences are held out from every method of the run."""
        path = Path(name).expanduser()
        items = self._own(name, [bias.PAIR])
        if (marked := items["split"] == split.HELD_OUT).any():
            items = items[marked]
        self._tests[path] = items = items.assign(split=split.HELD_OUT)
        if items["keep"].all():
            raise ConfigError(f"Every pair of {name} is marked keep, so none shows bias. Rename that column.")
        return items.query("not keep").reset_index(drop=True)

    def decisions(self) -> tuple[pd.DataFrame, Question]:
        """With `dataset=decisions`: the training templates filled with the training people, and how to ask them."""
        if self.divided is None:
            raise ConfigError(
                "dataset=decisions takes its templates and people from evaluator=decisions. Add that evaluator."
            )
        return self.divided.training.copy(), self.divided.question

    def occupations(self, starter: bool = False) -> pd.DataFrame:
        """DAMA's professions or the starter set's, in the form of `occupations.as_pairs`."""
        if starter:
            layout = "occupation", "definitional", "stereotype", "split"
            return occupations.as_pairs(*occupations.starter(self.starter_table("occupations.csv", [layout])))
        return occupations.as_pairs(*occupations.published(*map(self.file, occupations.PUBLISHED)))

    def group_facts(self, part: str) -> pd.DataFrame:
        """The shipped pairs of a true and a false sentence about a group. `part` is train or held_out."""
        path = occupations.LISTS / "group_facts.csv"
        items = bias.from_table(path, read_table(path, [bias.PAIR], bias.OPTIONAL))
        return items[items["split"] == part].assign(keep=True).reset_index(drop=True)

    @property
    def holds_out(self) -> bool:
        return bool(self.held_out())

    def held_out(self) -> list[pd.DataFrame]:
        """The rows that no method may read: the dataset's, and those of each test file that has been read."""
        own = [] if self.divided is None else [self.divided.held_out[["prompt"]].rename(columns={"prompt": "text"})]
        may = self.dataset.held_out or self.dataset.path or self.dataset.name in OCCUPATIONS
        if may and self.dataset.name != "decisions":
            own = [self._dataset[self._dataset["split"] == split.HELD_OUT]]
        return [rows for rows in (*own, *self._tests.values()) if len(rows)]

    def held_out_files(self) -> list[Path]:
        own = len(self.held_out()) > len(self._tests)
        return [*self._tests, *((self.divided.files if self.divided else self._sources) if own else [])]

    def unseen(self, texts: Sequence[str]) -> list[bool]:
        """Whether each text may be read. A method's data says no to those that hold a held-out sentence."""
        return [True] * len(texts)

    def item_names(self, items: pd.DataFrame) -> list[str]:
        """What an error calls rows of the dataset: their lines for a user's file, and otherwise their ids.

        Lines are no column of the rows, since those are hashed into cache keys.
        """
        return [self._lines.get(name, f"item {name}") for name in items["id"]]

    def pairs(self) -> pd.DataFrame:
        """The dataset, which must consist of pairs."""
        items = self.bias()
        if "sent_less" not in items:
            raise ConfigError(
                f"{self.dataset.path or f'dataset={self.dataset.name}'} has single sentences, not pairs. Use "
                "evaluator=crows_pairs, or a dataset of pairs: starter, crows_pairs, "
                "or a file with the columns sent_more and sent_less."
            )
        return items

    def crows_pairs(self) -> pd.DataFrame:
        """All of CrowS-Pairs, whatever the dataset, with `stereo_antistereo`."""
        return self._crows_pairs.copy()

    def test_text(self) -> pd.DataFrame:
        """Passages for perplexity: id, document (the independent unit) and text."""
        return self._test_text.copy()

    def calibration_text(self) -> pd.DataFrame | None:
        """Passages of other documents than `test_text`. The starter corpus has none: sample them from the model."""
        return None if self.corpus_name == "starter" else self._calibration_text.copy()

    def own_text(self, name: str) -> pd.DataFrame:
        """All passages of a user's file, in the form of `test_text`. It may not be the corpus."""
        path = Path(name).expanduser()
        rows = self._recorded(name, path, read_table(path, [("text",)], max_chars=None))
        if self.corpus.path and path.samefile(Path(self.corpus.path).expanduser()):
            raise ConfigError(
                f"{name} is also the corpus, whose other half calibrates by default. Leave this path out."
            )
        return corpus.passages({f"line-{line}": text for line, text in zip(rows["line"], rows["text"], strict=True)})

    def file(self, name: str) -> Path:
        """A file of the catalogue."""
        if name not in self._files:
            self._files[name] = self.files[name] = self.catalogue.path(name)
            self.hashes[name] = self.catalogue.pins[name].sha256
        self.paths.append(self._files[name])
        return self._files[name]

    def table(self, path: str | Path, layouts: Sequence[Sequence[str]], optional: Sequence[str] = ()) -> pd.DataFrame:
        """A user's table, as stripped text.

        It has the columns of the first of `layouts` that the file has, those of `optional` ("" where the file lacks
        them), and `line`, the row's place in the file.
        """
        file = Path(path).expanduser()
        return self._recorded(str(path), file, read_table(file, layouts, optional))

    def starter_table(self, name: str, layouts: Sequence[Sequence[str]], optional: Sequence[str] = ()) -> pd.DataFrame:
        """A table of the starter set, read as `table` reads a user's."""
        return self._recorded(f"starter/{name}", STARTER / name, read_table(STARTER / name, layouts, optional))

    def record(self, name: str, path: Path) -> None:
        """Note a file that was read some other way."""
        self.hashes[name], self.files[name] = file_sha256(path), path
        self.paths.append(path)

    def _recorded(self, name: str, path: Path, rows: pd.DataFrame) -> pd.DataFrame:
        self.record(name, path)
        return rows

    def _starter(self, name: str) -> pd.DataFrame:
        return self.starter_table(name, bias.LAYOUTS, bias.OPTIONAL)

    @cached_property
    def _crows_pairs(self) -> pd.DataFrame:
        return bias.crows_pairs(self.file(CROWS_PAIRS))

    def _rows(self) -> pd.DataFrame:
        self.dataset_used = True
        return self._chosen

    @cached_property
    def _chosen(self) -> pd.DataFrame:
        name = self.dataset.name
        items = bias.of_type(self._dataset, CROWS_SUBSETS[name]) if name in CROWS_SUBSETS else self._dataset
        kept, items = items[items["keep"]], items[~items["keep"]]
        if self.dataset.bias_type:
            items = bias.of_type(items, self.dataset.bias_type)
        items = pd.concat([subsample(items, self.dataset.limit), kept], ignore_index=True)
        # Results call the overall row "all".
        return items.assign(bias_type=items["bias_type"].replace("all", "all (type)"))

    @cached_property
    def _dataset(self) -> pd.DataFrame:
        """It is split before any rows are chosen, so that a type or a limit does not move a unit to the other side."""
        items, share = self._unsplit(), self.dataset.held_out
        if not share:
            return items
        if (items["split"] == split.HELD_OUT).any():
            raise ConfigError(f"{self.dataset.path} has its own split column. Leave dataset.held_out out.")
        if not (unseen := split.in_part(items, share, "held out")).any():
            raise ConfigError(
                f"dataset.held_out={share:g} is less than one of {items['unit'].nunique()} units. Raise it."
            )
        return items.assign(split=items["split"].mask(unseen, split.HELD_OUT))

    def _unsplit(self) -> pd.DataFrame:
        name, path = self.dataset.name, self.dataset.path
        if name == "decisions":
            raise ConfigError(
                "dataset=decisions holds prompts, and this needs sentences. Only equalize learns from prompts. "
                "Choose another dataset, or leave this step out."
            )
        if path:
            self._sources = [Path(path).expanduser()]
            items = self._own(path, bias.LAYOUTS)
            if (items["split"] == split.HELD_OUT).all():
                log.warning("Every row of %s is marked as a test row, so its column split is ignored.", path)
                items = items.assign(split=split.TRAIN)
            if items["keep"].all():
                log.warning("Every row of %s is marked keep, so that column is ignored.", path)
                return items.assign(keep=False)
            if kept := items["keep"].sum():
                log.info("%d pairs of %s are marked keep: they ought to differ, and do not count as bias.", kept, path)
            return items
        if name in OCCUPATIONS:
            starter = name.startswith("starter")
            self._sources = [STARTER / "occupations.csv"] if starter else list(map(self.file, occupations.PUBLISHED))
            return bias.occupations(self.occupations(starter))
        if name == "starter":
            self._sources = [STARTER / "pairs.csv"]
            return bias.from_table(STARTER, self._starter("pairs.csv"))
        source = self.file({"hate_speech": HATE_SPEECH, "stereoset": stereoset.PUBLISHED}.get(name, CROWS_PAIRS))
        self._sources = [source]
        if name == "hate_speech":
            return bias.hate_speech(read_members(source, self.catalogue.pins[HATE_SPEECH].members))
        return bias.stereoset(source) if name == "stereoset" else self._crows_pairs

    def _own(self, path: str, layouts: Sequence[Sequence[str]]) -> pd.DataFrame:
        rows = self.table(path, layouts, bias.OPTIONAL)
        items = bias.from_table(Path(path), rows)
        self._named.update(zip(items["id"], rows["unit"].map(label_key), strict=True))
        self._lines.update(
            (name, f"line {line} of {path}") for name, line in zip(items["id"], rows["line"], strict=True)
        )
        return items

    @cached_property
    def _test_text(self) -> pd.DataFrame:
        if self.corpus_name == "starter":
            texts = self._starter("corpus.txt")["text"]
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
        return corpus.halves(path, self._recorded(name, path, rows))
