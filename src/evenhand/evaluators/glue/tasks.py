"""The nine tasks, from the authors' files in `data_dir` or from the Hugging Face hub."""

import csv
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from evenhand.data import Data
from evenhand.data.hub import load_dataset
from evenhand.errors import ConfigError, DataError, suggest
from evenhand.hashing import digest, subsample

BINARY = ("0", "1")
ENTAILMENT = ("entailment", "not_entailment")
PAIR = ("sentence1", "sentence2")
HELD_OUT = 3  # with no dev set, one in so many training rows stands in for it


@dataclass(frozen=True)
class Task:
    folder: str
    texts: tuple[str, ...]  # columns of the authors' files
    label: str
    classes: tuple[str, ...]  # in the hub's order; none for a regression
    metrics: tuple[str, ...]
    train_rows: int
    dev_rows: dict[str, int]  # by the end of the split's name


TASKS = {
    "cola": Task("CoLA", ("sentence",), "label", BINARY, ("mcc",), 8551, {"": 1043}),
    "sst2": Task("SST-2", ("sentence",), "label", BINARY, ("acc",), 67349, {"": 872}),
    "mrpc": Task("MRPC", ("#1 String", "#2 String"), "Quality", BINARY, ("f1", "acc"), 3668, {"": 408}),
    "stsb": Task("STS-B", PAIR, "score", (), ("pearson", "spearman"), 5749, {"": 1500}),
    "qqp": Task("QQP", ("question1", "question2"), "is_duplicate", BINARY, ("f1", "acc"), 363846, {"": 40430}),
    "mnli": Task(
        "MNLI",
        PAIR,
        "gold_label",
        ("entailment", "neutral", "contradiction"),
        ("acc",),
        392702,
        {"_matched": 9815, "_mismatched": 9832},
    ),
    "qnli": Task("QNLI", ("question", "sentence"), "label", ENTAILMENT, ("acc",), 104743, {"": 5463}),
    "rte": Task("RTE", PAIR, "label", ENTAILMENT, ("acc",), 2490, {"": 277}),
    "wnli": Task("WNLI", PAIR, "label", BINARY, ("acc",), 635, {"": 71}),
}


@dataclass(frozen=True)
class Splits:
    """Tables of id, first, second ("" for single sentences) and label. `dev` also has `group`."""

    name: str
    train: pd.DataFrame
    dev: pd.DataFrame
    extent: str  # how much of the task this is


def task_name(typed: str) -> str:
    name = typed.lower().replace("-", "").replace("_", "")
    if name not in TASKS:
        raise ConfigError(f"GLUE has no task {typed}. {suggest(name, [*TASKS, 'all'])}")
    return name


def load_splits(name: str, data: Data, train_limit: int | None, limit: int | None) -> Splits:
    task = TASKS[name]
    folder = data.catalogue.data_dir and data.catalogue.data_dir / "glue" / task.folder
    train, devs = _from_files(task, folder, data) if folder and folder.is_dir() else _from_hub(name, data)
    official = sum(task.dev_rows[split] for split in devs)
    if not devs:
        devs = {"": subsample(train, max(1, len(train) // HELD_OUT))}
        train = train[~train["id"].isin(devs[""]["id"])]
    train = subsample(train, train_limit).reset_index(drop=True)
    parts = [subsample(rows, limit).assign(group=name + split) for split, rows in devs.items()]
    dev = pd.concat(parts, ignore_index=True)
    extent = [f"a slice of {len(train):,} of {task.train_rows:,} training rows"] * (len(train) != task.train_rows)
    if not official:
        extent.append(f"no dev set, but {len(dev):,} held-out training rows")
    elif len(dev) != official:
        extent.append(f"{len(dev):,} of {official:,} dev rows")
    if official and len(devs) < len(task.dev_rows):
        extent.append(f"only the {next(iter(devs)).lstrip('_')} dev set")
    return Splits(name, train, dev, ", ".join(extent))


def _from_hub(name: str, data: Data) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    splits = load_dataset(data, "nyu-mll/glue", name, f"glue/{TASKS[name].folder}")

    def table(split: str) -> pd.DataFrame:
        rows = splits[split].to_pandas()
        found = _table(split, rows.drop(columns=["label", "idx"]), rows["label"])
        data.hashes[f"nyu-mll/glue {name} {split}"] = digest(found)
        return found

    return table("train"), {split: table(f"validation{split}") for split in TASKS[name].dev_rows}


def _from_files(task: Task, folder: Path, data: Data) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    def first_of(split: str, *names: str) -> pd.DataFrame | None:
        path = next((folder / name for name in names if (folder / name).is_file()), None)
        if path is None:
            return None
        data.record(f"glue/{task.folder}/{path.name}", path)
        return _read(task, split, path)

    train = first_of("train", "train.tsv", "train_slice.tsv")
    if train is None:
        raise DataError(f"{folder} has no train.tsv. Add it, or remove the folder to use the hub's data.")
    devs = {each: first_of(f"validation{each}", f"dev{each}.tsv", f"dev{each}.jsonl") for each in task.dev_rows}
    return train, {split: rows for split, rows in devs.items() if rows is not None}


def _read(task: Task, split: str, path: Path) -> pd.DataFrame:
    try:
        if path.suffix == ".jsonl":
            rows = pd.read_json(path, lines=True, dtype=False)
            texts, labels = rows[["premise", "hypothesis"]], rows["label"].astype(str)
        else:
            # CoLA alone has no header. Quotes are text: reading them as quotes would silently join rows.
            names = ["source", "label", "mark", "sentence"] if task.folder == "CoLA" else None
            rows = pd.read_csv(path, sep="\t", quoting=csv.QUOTE_NONE, names=names, dtype=str, na_filter=False)
            texts, labels = rows[list(task.texts)], rows[task.label]
        numbers = [task.classes.index(label) for label in labels] if task.classes else labels.astype(float)
        if rows.empty:
            raise ValueError
    except (OSError, ValueError, KeyError) as error:
        raise DataError(
            f"{path} is not in GLUE's layout: it needs rows with {', '.join(task.texts)} and {task.label} "
            f"({', '.join(task.classes) or 'a number'}). Replace it with the published file."
        ) from error
    return _table(split, texts, pd.Series(numbers))


def _table(split: str, texts: pd.DataFrame, labels: pd.Series) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "id": [f"{split}/{number}" for number in range(len(texts))],
            "first": texts.iloc[:, 0].str.strip(),
            "second": texts.iloc[:, 1].str.strip() if texts.shape[1] > 1 else "",
            "label": labels.astype(float),
        }
    )
