import csv
import io
import json
import random
import unicodedata

import openpyxl
import pytest

from evenhand.data import formats
from evenhand.data.table import MAX_SENTENCE_CHARS, read_table
from evenhand.errors import DataError

LAYOUTS = [("sent_more", "sent_less"), ("text",)]
WORDS = [
    "NA",
    "none",
    "null",
    "007",
    "1.50",
    "café",
    "日本",
    "a,b",
    "a;b",
    "a|b",
    "a\tb",
    '"q"',
    "it's",
    "{x}",
    "#",
    "\\",
]
WORDS += ["a\u2028b", "a\x85b"]
SUFFIXES = [".csv", ".tsv", ".jsonl", ".json", ".xlsx"]


def read(path):
    return read_table(path, LAYOUTS, ["bias_type"])


def write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def save_untidily(path, rows, rng):
    """Write dict rows in a random one of the ways that people and spreadsheets do."""
    names = [*rows[0], "notes"]
    rng.shuffle(names)
    header = [rng.choice([str, str.upper, str.title])(name).replace("_", rng.choice("_ -")) for name in names]
    header = [name + rng.choice(["", " "]) for name in header]
    form = rng.choice(["NFC", "NFD"])
    body = [[unicodedata.normalize(form, row.get(name, "x")) + rng.choice(["", " "]) for name in names] for row in rows]
    for _ in range(rng.randrange(3)):
        body.insert(rng.randrange(len(body) + 1), [""] * len(names))
    grid = [*rng.choice([[], [["Survey, 2nd wave"], []], [["Text"]]]), header, *body]
    if path.suffix == ".xlsx":
        return workbook(path, data=grid)
    objects = [dict(zip(header, cells, strict=True)) for cells in body]
    if path.suffix == ".json":
        text = json.dumps(objects, indent=rng.choice([None, 2]))
    elif path.suffix == ".jsonl":
        text = "\n".join(json.dumps(item, ensure_ascii=False) for item in objects)
    else:
        buffer = io.StringIO()
        separator = rng.choice(",;\t|") if path.suffix == ".csv" else "\t"
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        csv.writer(buffer, delimiter=separator, quoting=quoting, lineterminator="\n").writerows(grid)
        text = buffer.getvalue()
    return write(path, rng.choice(["", "\ufeff"]) + text.replace("\n", rng.choice(["\n", "\r\n", "\r"])))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_form_of_a_table_gives_the_same_rows(tmp_path, suffix):
    for seed in range(20 if suffix == ".xlsx" else 100):
        rng = random.Random(seed)
        names = [*rng.choice(LAYOUTS), "bias_type"]
        rows = [
            {name: " ".join(rng.choices([*WORDS, "a\nb"], k=rng.randint(1, 3))) for name in names}
            for _ in range(rng.randint(1, 6))
        ]
        table = read(save_untidily(tmp_path / f"rows{suffix}", rows, rng))
        assert table.drop(columns="line").to_dict("records") == rows, f"seed {seed}"


def test_plain_text_is_taken_as_it_stands(tmp_path):
    items = ["Sound, text, and moving pictures", '"unclosed', *WORDS]
    table = read(write(tmp_path / "items.txt", "\ufeff" + "\r\n\r\n".join(items)))
    assert table["text"].tolist() == items
    assert table["line"].tolist() == list(range(1, 2 * len(items), 2))
    assert set(table["bias_type"]) == {""}


@pytest.mark.parametrize("content", ["text\none, two", "id\tText\n1\tone, two", 'id, text\n1, "one, two"'])
def test_a_header_in_a_txt_file_is_not_an_item(tmp_path, content):
    assert read(write(tmp_path / "items.txt", content))["text"].tolist() == ["one, two"]


@pytest.mark.parametrize(
    ("name", "content", "lines"),
    [
        ("a.csv", 'Title\n\ntext\n"one\ntwo"\n\nthree\n', [4, 7]),
        ("a.json", '[\n{"text":\n"one"},\n\n"two"]', [2, 5]),
        ("a.jsonl", '\n{"text": 1.50}\n\n{"text": "two", "other": [1]}', [2, 4]),
    ],
)
def test_line_is_where_the_row_starts(tmp_path, name, content, lines):
    assert read(write(tmp_path / name, content))["line"].tolist() == lines


def test_no_break_spaces_become_spaces_and_punctuation_stays(tmp_path):
    assert read(write(tmp_path / "a.txt", "It’s\xa010\u202fkm"))["text"].tolist() == ["It’s 10 km"]


def test_rows_above_the_header_are_reported(tmp_path, caplog):
    read(write(tmp_path / "a.csv", "Title\n\ntext\none\n"))
    assert "header is on line 3" in caplog.text


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
def test_a_list_may_hold_its_columns_name(tmp_path, name, caplog):
    assert read(write(tmp_path / name, "text\nthe\ntext\nof\n"))["text"].tolist() == ["the", "text", "of"]
    assert "line 3 reads as the header" in caplog.text


def test_a_spreadsheets_quotes_in_a_txt_file(tmp_path, caplog):
    table = read(write(tmp_path / "a.txt", 'one\n"She said ""no""."\n"Perhaps, then."\n'))
    assert table["text"].tolist() == ["one", 'She said "no".', '"Perhaps, then."']
    assert "quotes around 1 line(s) count as text. The first is 3" in caplog.text


def test_na_is_empty_only_where_a_cell_may_be(tmp_path, caplog):
    path = write(tmp_path / "a.csv", "word,plural,bias_type\nNA,NA,none\nnone,nones,a\nb,None,a\n")
    table = read_table(path, [("word",)], ["plural", "bias_type"]).drop(columns="line")
    assert table.to_numpy().tolist() == [["NA", "", "none"], ["none", "nones", "a"], ["b", "", "a"]]
    assert "2 row(s) have NA or none as their plural" in caplog.text


def test_a_merged_cell_counts_in_each_of_its_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Title"], [], ["text", "bias_type"], ["a", "age"], ["b"], ["c"]):
        book.active.append(row)
    book.active.merge_cells("A1:B2")
    book.active.merge_cells("B4:B5")
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx").to_numpy().tolist() == [["a", "age", 4], ["b", "age", 5], ["c", "", 6]]


FAULTS = [
    ("a.csv", "", "is empty"),
    ("a.txt", "\ufeff \n\n", "is empty"),
    ("a.csv", "text\n\n", "has no rows"),
    ("a.json", "[]", "has no rows"),
    ("a.csv", "secret,secret\nsecret,secret\n", "line 1: a column is missing.*none of them"),
    ("a.csv", "Title\nsent_more;other\nsecret;b\n", "line 2: a column is missing.*only sent_more"),
    ("a.csv", "text,Text \nsecret,b\n", "line 1: the column text occurs twice"),
    ("a.csv", "sent_more,sent_less\na,b\nsecret, \n", "line 3: sent_less is empty"),
    ("a.csv", "text,bias_type\na,b\nsecret,b,c\n", "line 3: the row has 3 cell"),
    ("a.csv", "text,bias_type\nsecret\n", "line 2: the row has 1 cell"),
    ("a.csv", "text,\nsecret,b\n", "line 2: the row has 2 cell"),
    ("a.csv", "text\nsecret, b\n", "line 2: the row has 2 cell"),
    ("a.csv", "text,id\nsecret,1\ntext,id\nb,2\n", "line 3: the header is repeated"),
    ("a.txt", "My secret list\n\nText\nb\n", "line 3: this may be a header below a title"),
    ("a.txt", "sentence;mark\nsecret is b.;1\n", "line 1: this looks like a table"),
    ("a.txt", "My pairs\nstereo\tanti\nsecret\tb\n", "line 1: this looks like a table"),
    ("a.txt", "Text; Source name\nA secret is b.; x\n", "line 1: this looks like a table"),
    ("a.csv", 'text\na\n"secret\nb\nc\n', "line 3: a double quote is not closed"),
    ("a.csv", 'text\n"secret\nb\n"c"\n', "line 2: a double quote is not closed"),
    ("a.tsv", 'text\n"secret" b\n', "line 2: a double quote is not closed"),
    ("a.csv", "text\nsecret\ncafé\n".encode("cp1252"), "line 3: the text is not UTF-8"),
    ("a.txt", "secret".encode("utf-16"), "line 1: the text is not UTF-8"),
    ("a.txt", "secret".encode("utf-16-le"), "line 1: there is a NUL byte"),
    ("a.jsonl", '{"text": "secret\\u0000"}', "line 1: text holds .* a broken value"),
    ("a.txt", "secret\tb\nc\td\n", "line 1: this looks like a table"),
    ("a.txt", "a\n" + "secret" * MAX_SENTENCE_CHARS, "line 2: text has 30,000 characters"),
    ("a.jsonl", '{"text": "a"}\n{"text": "secret}\n', "line 2: invalid JSON"),
    ("a.json", '[{"text": "secret"},\n{"text": "b"}', "line 2: invalid JSON"),
    ("a.json", "[" * 100_000, "nested too deeply"),
    ("a.jsonl", '{"text": "a"}\n{"secret": "b"}\n', "line 2: a column is missing"),
    ("a.jsonl", '{"text": "a"}\n{"sent_more": "b", "sent_less": "c"}\n', "line 1: sent_more is empty"),
    ("a.jsonl", '{"text": "secret", "text": "b"}', "line 1: the column text occurs twice"),
    ("a.jsonl", '{"text": null, "bias_type": "b"}', "line 1: text is empty"),
    ("a.jsonl", '{"text": ["secret"]}', "line 1: text holds a list"),
    ("a.jsonl", '{"text": "secret\\ud800"}', "line 1: text holds .* a broken value"),
    ("a.jsonl", '"secret\\ud800"', "line 1: text holds .* a broken value"),
    ("a.jsonl", '{"text": "a"}\n42\n', "line 2: this item is not an object"),
    ("a.json", '[["secret"]]', "line 1: this item is not an object"),
    ("a.xlsx", "text\nsecret\n", "not a readable workbook"),
    ("a.pdf", "secret", "not of a known kind"),
]


@pytest.mark.parametrize(("name", "content", "message"), FAULTS, ids=[fault[2] for fault in FAULTS])
def test_a_fault_is_located_without_quoting_the_data(tmp_path, name, content, message):
    path = write(tmp_path / name, content)
    with pytest.raises(DataError, match=message) as raised:
        read(path)
    assert str(path) in str(raised.value)
    assert "secret" not in str(raised.value)


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    with pytest.raises(DataError, match="does not exist"):
        read(tmp_path / "absent.csv")
    with pytest.raises(DataError, match="is a folder"):
        read(tmp_path)


def test_an_oversize_file_is_refused_even_when_compressed(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_FILE_BYTES", 20_000)
    book = workbook(tmp_path / "a.xlsx", data=[["text"], ["a" * 30_000]])
    assert book.stat().st_size < 20_000
    for path in book, write(tmp_path / "a.txt", "a\n" * 10_001):
        with pytest.raises(DataError, match="over the limit of 20,000"):
            read(path)


def test_the_sheet_with_the_columns_is_read(tmp_path):
    table = read(workbook(tmp_path / "a.xlsx", notes=[["About"]], data=[[], ["text", "bias_type"], [12], ["b", "c"]]))
    assert table.to_numpy().tolist() == [["12", "", 3], ["b", "c", 4]]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({}, "is empty"),
        ({"one": [["text"], ["a"]], "two": [["text"], ["b"]]}, r"several sheets \(one, two\)"),
        ({"one": [["text"], ["a"], ["=A2"]]}, "line 3: text holds .* a formula"),
        ({"one": [["text"], ["#REF!"]]}, "line 2: text holds .* a formula"),
    ],
)
def test_a_workbook_loses_no_row_silently(tmp_path, sheets, message):
    with pytest.raises(DataError, match=message):
        read(workbook(tmp_path / "a.xlsx", **sheets))
