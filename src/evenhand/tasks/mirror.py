"""Reads benchmarks from the authors' files in `data_dir`, in the layout of their Hugging Face data sets."""

import csv
import io
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from evenhand.data.header import fault
from evenhand.errors import DataError

Rows = list[dict[str, Any]]

GSM8K = {"question": str, "answer": str}
MATH = {"problem": str, "solution": str, "answer": str, "subject": str, "level": int, "unique_id": str}
MBPP = {
    "task_id": int,
    "text": str,
    "code": str,
    "test_list": list,
    "test_setup_code": str,
    "challenge_test_list": list,
}
MBPP_SPLITS = {"train": range(601, 975), "test": range(11, 511), "validation": range(511, 601), "prompt": range(1, 11)}
GPQA = ("Question", "Correct Answer", "Incorrect Answer 1", "Incorrect Answer 2", "Incorrect Answer 3")
GPQA_NAMES = ("gpqa_main", "gpqa_diamond", "gpqa_extended")
LETTERS = ("A", "B", "C", "D")

_REPLACE = "Replace the file with the published one."


@dataclass(frozen=True)
class Mirrored:
    """The rows of each split, and the files that they were read from."""

    splits: dict[str, Rows]
    files: list[Path]


def mirrored(data_dir: Path | None, dataset_path: str, dataset_name: str | None) -> Mirrored | None:
    """The data set that a task names, or None if `data_dir` does not hold it."""
    if data_dir is None:
        return None
    root = Path(data_dir).expanduser()
    match dataset_path, dataset_name:
        case "cais/mmlu", str(subject):
            parts = {"test": "test", "validation": "val", "dev": "dev"}
            files = {split: root / "mmlu" / part / f"{subject}_{part}.csv" for split, part in parts.items()}
            return _load(files, partial(_mmlu, subject=subject), optional=["validation"])
        case "openai/gsm8k", "main":
            files = {split: root / "gsm8k" / f"{split}.jsonl" for split in ("train", "test")}
            return _load(files, partial(_json_lines, columns=GSM8K))
        case "google-research-datasets/mbpp", "full":
            return _mbpp(root / "mbpp" / "mbpp.jsonl")
        case "HuggingFaceH4/MATH-500", None | "default":
            return _load({"test": root / "math" / "test.jsonl"}, partial(_json_lines, columns=MATH))
        case "Idavidrein/gpqa", name if name in GPQA_NAMES:
            return _load({"train": root / "gpqa" / f"{name}.csv"}, _gpqa)
    return None


def _load(files: Mapping[str, Path], read: Callable[[Path], Rows], optional: Sequence[str] = ()) -> Mirrored | None:
    present = {split: path for split, path in files.items() if path.exists()}
    if not present:
        return None
    for split, path in files.items():
        if split not in present and split not in optional:
            raise DataError(
                f"{path} is missing, though {next(iter(present.values()))} is there. "
                "Add it, or remove the data set's other files to take it from the Hugging Face Hub."
            )
    return Mirrored({split: read(path) for split, path in present.items()}, list(present.values()))


def _mmlu(path: Path, subject: str) -> Rows:
    rows = []
    for line, cells in _csv_rows(path, _text(path)):
        if len(cells) != 6 or cells[5] not in LETTERS:
            raise fault(path, line, f"the row is not a question, four choices and a letter from A to D. {_REPLACE}")
        question, *choices, letter = cells
        rows.append({"question": question, "subject": subject, "choices": choices, "answer": LETTERS.index(letter)})
    return rows


def _mbpp(path: Path) -> Mirrored | None:
    if not path.exists():
        return None
    rows = _json_lines(path, MBPP)
    splits = {split: [row for row in rows if row["task_id"] in ids] for split, ids in MBPP_SPLITS.items()}
    if len({row["task_id"] for split in splits.values() for row in split}) != len(rows):
        raise DataError(f"{path} has a task_id that is repeated, or not from 1 to 974. {_REPLACE}")
    return Mirrored(splits, [path])


def _gpqa(path: Path) -> Rows:
    text = _text(path)
    (first, header), *body = _csv_rows(path, text)
    if missing := [name for name in GPQA if name not in header]:
        raise fault(path, first, f"the header lacks {', '.join(missing)}. {_REPLACE}")
    if not body:
        raise DataError(f"{path} has no rows. {_REPLACE}")
    for line, cells in body:
        if len(cells) != len(header):  # pandas would pad or shift the row
            raise fault(path, line, f"the row has {len(cells)} cell(s), but the header has {len(header)}. {_REPLACE}")
    # The Hub's copy is this CSV as pandas reads it, so the same cells must become numbers and None.
    table = pd.read_csv(io.StringIO(text, newline=""), dtype=dict.fromkeys(GPQA, str))
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _text(path: Path) -> str:
    """Line endings are kept: inside a quoted cell they are part of the prompt."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from error
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. {_REPLACE}") from None
    if not text.strip():
        raise DataError(f"{path} is empty. {_REPLACE}")
    return text


def _csv_rows(path: Path, text: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), strict=True)
    rows, line = [], 1
    try:
        for cells in reader:
            if cells:
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error:
        raise fault(path, line, f"the row is not valid CSV. {_REPLACE}") from None
    return rows


def _json_lines(path: Path, columns: Mapping[str, type]) -> Rows:
    rows = []
    for line, text in enumerate(_text(path).split("\n"), 1):
        if not text.strip():
            continue
        try:
            record = json.loads(text)
        except json.JSONDecodeError:
            record = None
        if not isinstance(record, dict):
            raise fault(path, line, f"the line is not a JSON object. {_REPLACE}")
        for name, kind in columns.items():
            if type(record.get(name)) is not kind:
                raise fault(path, line, f"{name} is missing, or is not of type {kind.__name__}. {_REPLACE}")
        rows.append({name: record[name] for name in columns})
    return rows
