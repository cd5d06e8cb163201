import json

import pytest

from evenhand.errors import DataError
from evenhand.tasks.mirror import mirrored

MMLU = ("cais/mmlu", "colours")
GSM8K = ("openai/gsm8k", "main")
MBPP = ("google-research-datasets/mbpp", "full")
MATH = ("HuggingFaceH4/MATH-500", "default")
GPQA = ("Idavidrein/gpqa", "gpqa_main")

DEV, TEST = "mmlu/dev/colours_dev.csv", "mmlu/test/colours_test.csv"
QUESTION = "Which?,a,b,c,d,A\n"
SUM = '{"question": "1 + 1?", "answer": "#### 2"}\n'
HEADER = "Question,Correct Answer,Incorrect Answer 1,Incorrect Answer 2,Incorrect Answer 3"
PROBLEM = json.dumps(
    {"task_id": 11, "text": "t", "code": "c", "test_list": [], "test_setup_code": "", "challenge_test_list": []}
)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def sizes(found):
    return {split: len(rows) for split, rows in found.splits.items()}


@pytest.mark.parametrize(
    ("subject", "validation", "test"),
    [
        ("college_computer_science", 11, 100),
        ("human_sexuality", 12, 131),
        ("formal_logic", 14, 126),
        ("sociology", 22, 201),
    ],
)
def test_mmlu_has_the_published_counts(public_data, subject, validation, test):
    assert sizes(mirrored(public_data, "cais/mmlu", subject)) == {"dev": 5, "validation": validation, "test": test}


@pytest.mark.parametrize(
    ("dataset", "counts", "columns"),
    [
        (GSM8K, {"train": 7473, "test": 1319}, "question answer"),
        (MATH, {"test": 500}, "problem solution answer subject level unique_id"),
        (
            MBPP,
            {"train": 374, "test": 500, "validation": 90, "prompt": 10},
            "task_id text code test_list test_setup_code challenge_test_list",
        ),
    ],
)
def test_published_counts_and_columns(public_data, dataset, counts, columns):
    found = mirrored(public_data, *dataset)
    assert sizes(found) == counts
    assert {" ".join(row) for rows in found.splits.values() for row in rows} == {columns}


def test_mbpp_is_split_by_task_id(public_data):
    assert [row["task_id"] for row in mirrored(public_data, *MBPP).splits["test"]] == list(range(11, 511))


def test_mmlu_cells_are_kept_exactly(tmp_path):
    write(tmp_path, {DEV: QUESTION, TEST: '" One,\r\n""two""",None,007,a\x85b, NA,C'})
    found = mirrored(tmp_path, *MMLU)
    assert found.splits["test"] == [
        {"question": ' One,\r\n"two"', "subject": "colours", "choices": ["None", "007", "a\x85b", " NA"], "answer": 2}
    ]
    assert sizes(found) == {"test": 1, "dev": 1}
    assert found.files == [tmp_path / TEST, tmp_path / DEV]


@pytest.mark.parametrize("name", ["gpqa_main", "gpqa_diamond", "gpqa_extended"])
def test_gpqa_answers_stay_text_and_other_columns_get_their_types(tmp_path, name):
    write(tmp_path, {f"gpqa/{name}.csv": f'{HEADER},Explanation,Minutes\n"Legs of\na cat?",4,03,2.0,1,,1.5\n'})
    texts = dict(zip(HEADER.split(","), ["Legs of\na cat?", "4", "03", "2.0", "1"], strict=True))
    assert mirrored(tmp_path, GPQA[0], name).splits == {"train": [{**texts, "Explanation": None, "Minutes": 1.5}]}


@pytest.mark.parametrize("dataset", [MMLU, GSM8K, MBPP, MATH, GPQA])
def test_absent_data_is_left_to_the_hub(tmp_path, dataset):
    assert mirrored(None, *dataset) is None
    assert mirrored(tmp_path, *dataset) is None


@pytest.mark.parametrize("dataset", [(GSM8K[0], "socratic"), (MBPP[0], "sanitized"), (MMLU[0], None), ("x/y", "main")])
def test_other_data_sets_are_left_to_the_hub(tmp_path, dataset):
    write(tmp_path, {"gsm8k/train.jsonl": SUM, "gsm8k/test.jsonl": SUM, "mbpp/mbpp.jsonl": PROBLEM})
    assert mirrored(tmp_path, *dataset) is None


@pytest.mark.parametrize(
    ("dataset", "files", "message"),
    [
        (MMLU, {TEST: QUESTION}, "colours_dev.csv is missing"),
        (GSM8K, {"gsm8k/train.jsonl": SUM}, "test.jsonl is missing"),
        (MMLU, {DEV: QUESTION, TEST: QUESTION + "private,a,b,c,A"}, "colours_test.csv is damaged"),
        (MMLU, {DEV: QUESTION, TEST: "private,a,b,c,d,E"}, "colours_test.csv is damaged"),
        (MMLU, {DEV: QUESTION, TEST: QUESTION + '"private,a,b,c,d,A'}, "colours_test.csv is damaged"),
        (MMLU, {DEV: "\n", TEST: QUESTION}, "colours_dev.csv has no rows"),
        (MMLU, {DEV: b"private\xff", TEST: QUESTION}, "colours_dev.csv is damaged"),
        (GSM8K, {"gsm8k/train.jsonl": SUM, "gsm8k/test.jsonl": SUM + '{"private'}, "test.jsonl is damaged"),
        (MATH, {"math/test.jsonl": '{"problem": "private"}'}, "test.jsonl is damaged"),
        (MBPP, {"mbpp/mbpp.jsonl": f"{PROBLEM}\n{PROBLEM}"}, "mbpp.jsonl has a task_id"),
        (GPQA, {"gpqa/gpqa_main.csv": "Question\nprivate"}, "gpqa_main.csv is damaged"),
        (GPQA, {"gpqa/gpqa_main.csv": f"{HEADER}\nprivate,a,b"}, "gpqa_main.csv is damaged"),
        (GPQA, {"gpqa/gpqa_main.csv": HEADER}, "gpqa_main.csv has no rows"),
    ],
)
def test_a_missing_or_malformed_file_is_named_but_not_quoted(tmp_path, dataset, files, message):
    with pytest.raises(DataError, match=message) as error:
        mirrored(write(tmp_path, files), *dataset)
    assert "private" not in str(error.value).replace(str(tmp_path), "")
