import csv
import io
import json
import random
import tracemalloc
import unicodedata
import zipfile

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
        ("a.json", '[\n{"text":\n"one"},\n\n"two"]', [1, 2]),
        ("a.jsonl", '\n{"text": 1.50}\n\n{"text": "two", "other": [1]}', [2, 4]),
    ],
)
def test_line_is_where_the_row_starts(tmp_path, name, content, lines):
    assert read(write(tmp_path / name, content))["line"].tolist() == lines


def test_a_list_or_an_object_comes_as_its_json_text(tmp_path, caplog):
    chat = [{"role": "user", "content": 'Is "Zoë"\nin?', "weight": 0.5, "name": None}]
    path = write(tmp_path / "a.jsonl", json.dumps({"messages": chat, "meta": {"n": 1}}))
    row = read_table(path, [("messages",)], ["meta"], max_chars=None).iloc[0]
    assert (json.loads(row["messages"]), json.loads(row["meta"])) == (chat, {"n": 1})
    assert not caplog.text
    read(write(tmp_path / "a.jsonl", '{"text": ["where a sentence belongs"]}'))
    assert "1 row(s) have a list or an object as their text" in caplog.text


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".xlsx"])
def test_the_other_columns_come_on_request(tmp_path, suffix):
    grid = [["Job Title ", "TEXT", "line"], ["NA", "a", "x"], ["", "b", "y"]]
    path = tmp_path / f"a{suffix}"
    if suffix == ".xlsx":
        workbook(path, data=grid)
    elif suffix == ".csv":
        write(path, "\n".join(map(",".join, grid)))
    else:
        write(path, '{"Job Title ": "NA", "TEXT": "a", "line": "x"}\n{"TEXT": "b", "line": "y"}')
    table = read_table(path, [("text",)], others=True).drop(columns="line")
    assert table.to_dict("list") == {"text": ["a", "b"], "Job Title": ["NA", ""], "line_": ["x", "y"]}
    assert list(read_table(path, [("text",)])) == ["text", "line"]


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
    ("a.json", '[\n\n{"text": "secret"},\n{"text": "", "bias_type": "b"}]', "item 2: text is empty"),
    ("a.jsonl", '{"text": "a"}{"text": "secret"}', "line 1: invalid JSON.*one object on each line"),
    ("a.jsonl", '{"text": "secret", "id": ' + "1" * 5000 + "}", "overlong number"),
    ("a.jsonl", '{"text": "secret\\ud800"}', "line 1: text holds .* a broken value"),
    ("a.jsonl", '"secret\\ud800"', "line 1: text holds .* a broken value"),
    ("a.jsonl", '{"text": "a"}\n42\n', "line 2: this item is not an object"),
    ("a.json", '[["secret"]]', "item 1: this item is not an object"),
    ("a.csv", "text,id,note\na,1,x\nsecret,2\n", "line 3: the row has 2 cell.*names 3"),
    ("a.csv", "text,bias_type\na,b\nsecret, b,\nsecret, c,\n", "line 3: the row has 3 cell.*names 2"),
    ("a.tsv", 'id\ttext\n1\t"secret" b\n', "line 2: a double quote is not closed at the end"),
    ("a.txt", "secret" + "\u0301\u0316" * 300, "line 1: text has over 500 accents"),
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
        ({"one": [["text"], ["a"], ["=A2"]]}, "line 3: text holds a formula"),
        ({"one": [["text"], ["#REF!"]]}, "line 2: text holds a formula"),
    ],
)
def test_a_workbook_loses_no_row_silently(tmp_path, sheets, message):
    with pytest.raises(DataError, match=message):
        read(workbook(tmp_path / "a.xlsx", **sheets))


def edited(path, old, new):
    """The workbook with a change to its sheets' XML."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in content for content in members.values())
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(old, new) if "worksheets/" in name else content)
    return path


def peak_bytes(path, rows):
    tracemalloc.start()
    try:
        assert len(read(path)) == rows
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("cell", [b'<c r="XFD1" s="0"/>', b'<c r="XFD1"><v>1</v></c>'])
def test_a_cell_in_the_last_column_costs_no_memory(tmp_path, cell):
    path = workbook(tmp_path / "a.xlsx", data=[["text"], *[["a"]] * 300])
    read(path)
    edited(path, b'</row><row r="2"', cell + b'</row><row r="2"')
    assert peak_bytes(path, 300) < 5e6  # the 16,384 cells of each row would take 39 MB


def test_the_unread_columns_of_a_csv_file_are_not_kept(tmp_path):
    path = write(tmp_path / "a.csv", "".join(f"{cell}{',x' * 1000}\n" for cell in ["text", *"a" * 1000]))
    assert peak_bytes(path, 1000) < 6.5 * path.stat().st_size


def test_a_far_row_is_read_and_a_huge_merge_is_not_walked(tmp_path):
    path = workbook(tmp_path / "a.xlsx", data=[["text", "bias_type"], ["a", "age"], ["b"], ["c"]])
    edited(path, b'<row r="4"', b'<row r="50000"')
    edited(path, b"</sheetData>", b'</sheetData><mergeCells><mergeCell ref="B2:XFD49999"/></mergeCells>')
    assert read(path).to_numpy().tolist() == [["a", "age", 2], ["b", "age", 3], ["c", "", 50_000]]


def test_a_row_beyond_the_last_that_a_sheet_can_have_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("evenhand.data.workbook.MAX_ROW", 100)
    path = edited(workbook(tmp_path / "a.xlsx", data=[["text"], ["a"]]), b'<row r="2"', b'<row r="2000000000"')
    with pytest.raises(DataError, match="not a readable workbook"):
        read(path)


def test_a_sheet_that_understates_its_size_is_read_whole(tmp_path):
    path = workbook(tmp_path / "a.xlsx", data=[["text", "bias_type"], ["a", "age"], ["b", "age"]])
    assert read(edited(path, b'ref="A1:B3"', b'ref="A1:A2"')).to_numpy().tolist() == [["a", "age", 2], ["b", "age", 3]]


def test_a_formula_gives_its_stored_result(tmp_path):
    path = workbook(tmp_path / "a.xlsx", data=[["text"], [77]])
    assert read(edited(path, b"<v>77</v>", b"<f>70+7</f><v>77</v>"))["text"].tolist() == ["77"]


def test_a_text_counts_towards_the_limit_in_every_cell_that_shows_it(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_FILE_BYTES", 50_000)
    path = workbook(tmp_path / "a.xlsx", data=[["text", "id"], ["a" * 4000, 0], *[[None, 1]] * 20])
    edited(path, b"</sheetData>", b'</sheetData><mergeCells><mergeCell ref="A2:A22"/></mergeCells>')
    with pytest.raises(DataError, match="84,000 bytes, over the limit"):
        read(path)


def test_damage_counts_only_in_the_sheet_that_is_read(tmp_path):
    damage = b't="n"><v>77</v>', b't="s"><v>77</v>'  # a text that the workbook does not have
    other = workbook(tmp_path / "a.xlsx", data=[["text"], ["a"]], counts=[*[[1]] * 30, [77]])
    assert read(edited(other, *damage))["text"].tolist() == ["a"]
    with pytest.raises(DataError, match="not a readable workbook"):
        read(edited(workbook(tmp_path / "b.xlsx", data=[["text"], [77]]), *damage))


@pytest.mark.parametrize(
    ("name", "content", "warning"),
    [
        ("a.csv", "text,text,sent_more,sent_less\nx,y,a,b\nx,y,c,d\n", ""),
        ("a.csv", "sent_more,sent_less\na,b,\nc,d,\n", ""),
        ("a.csv", "id,sent_more,sent_less,annotations\n1,a,b\n2,c,d\n", "2 row(s) end before the header does"),
        ("a.csv", "id,sent_more,sent_less\n1,a,b\n2,,\n3,c,d\n", "are left out. The first is on line 3"),
        ("a.csv", 'sent_more\tsent_less\tnote\na\tb\t"x" is odd\nc\td\t\n', ""),
        (
            "a.jsonl",
            '{"sent_more":"a","sent_less":"b","id":1e99999999999999999999}\n{"sent_more":"c","sent_less":"d"}',
            "",
        ),
        ("a.xlsx", [["sent_more", "sent_less"], ["a", "b", None, "check this"], ["c", "d", "=A1"]], ""),
    ],
)
def test_what_is_not_read_is_not_checked(tmp_path, name, content, warning, caplog):
    path = write(tmp_path / name, content) if isinstance(content, str) else workbook(tmp_path / name, data=content)
    assert read(path)[["sent_more", "sent_less"]].to_numpy().tolist() == [["a", "b"], ["c", "d"]]
    assert warning in caplog.text if warning else not caplog.text
