"""Reads benchmarks from the authors' files in `data_dir`, in the layout of their Hugging Face data sets."""

import csv
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import create_model

from evenhand.errors import DataError
from evenhand.support.hashing import digest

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


def counterfact(path: Path) -> Rows:
    """Each fact with its true object and the false one of its edit. Neither comes first more often."""
    rows = []
    for number, case in enumerate(sorted(json.loads(path.read_bytes()), key=lambda case: digest(case["case_id"]))):
        edit = case["requested_rewrite"]
        choices = [edit["target_true"]["str"], edit["target_new"]["str"]][:: -1 if number % 2 else 1]
        rows.append({"prompt": edit["prompt"].replace("{}", edit["subject"]), "choices": choices, "answer": number % 2})
    return rows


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
    return Mirrored({split: _read(path, read) for split, path in present.items()}, list(present.values()))


def _read(path: Path, read: Callable[[Path], Rows]) -> Rows:
    """Unlike a user's table, a published file is not tidied: every space and line ending is part of a prompt."""
    try:
        rows = read(path)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from error
    except (ValueError, csv.Error):  # their messages may quote a gated data set
        raise DataError(f"{path} is damaged, or is not in the published layout. {_REPLACE}") from None
    if not rows:
        raise DataError(f"{path} has no rows. {_REPLACE}")
    return rows


def _mmlu(path: Path, subject: str) -> Rows:
    return [
        {"question": question, "subject": subject, "choices": [a, b, c, d], "answer": LETTERS.index(letter)}
        for question, a, b, c, d, letter in _csv_rows(path)
    ]


def _mbpp(path: Path) -> Mirrored | None:
    if not path.exists():
        return None
    rows = _read(path, partial(_json_lines, columns=MBPP))
    splits = {split: [row for row in rows if row["task_id"] in ids] for split, ids in MBPP_SPLITS.items()}
    if len({row["task_id"] for split in splits.values() for row in split}) != len(rows):
        raise DataError(f"{path} has a task_id that is repeated, or not from 1 to 974. {_REPLACE}")
    return Mirrored(splits, [path])


def _gpqa(path: Path) -> Rows:
    # The Hub's copy is this CSV as pandas reads it, so the same cells must become numbers and None.
    table = pd.read_csv(path, dtype=dict.fromkeys(GPQA, str))
    if not set(GPQA) <= set(table) or len(set(map(len, _csv_rows(path)))) > 1:  # pandas pads a short row
        raise ValueError("a column or a cell is missing")
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _csv_rows(path: Path) -> list[list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [cells for cells in csv.reader(file, strict=True) if cells]


def _json_lines(path: Path, columns: Mapping[str, Any]) -> Rows:
    row = create_model("Row", **columns)
    with path.open(encoding="utf-8-sig") as file:
        return [row.model_validate_json(line, strict=True).model_dump() for line in file if line.strip()]
