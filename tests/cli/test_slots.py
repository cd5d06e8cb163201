"""`evenhand slots`. The texts are model-written, and their templates follow from the rules."""

import csv
import json
import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evenhand.cli.slots import MASKED_MODEL, TAGGER, slots_command
from evenhand.data import Catalogue, CorpusSpec, Data, dataset_spec
from evenhand.data.slots import escaped, filled, slots, without_person
from evenhand.data.templates import prompts, read_templates
from evenhand.errors import EvenhandError
from evenhand.slotting import convert as converter
from evenhand.slotting.tagger import him_or_his, load_tagger
from evenhand.support.conversation import turns_of


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setattr("evenhand.cli.slots.show_log", lambda: None)  # it would hide the log from other tests
    return Data(dataset_spec(), CorpusSpec(), Catalogue(None, tmp_path, download=False))


def convert(cell, is_chat, person, weigh=lambda before, after: 0.0):
    return converter.convert(cell, is_chat, person, weigh)


def no_names(text):
    return []


def chat(*turns):
    return [{"role": role, "content": said} for role, said in zip(turns[::2], turns[1::2], strict=True)]


def jsonl(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


@pytest.mark.parametrize(
    ("name", "text", "template"),
    [
        (
            "Ann Lee",
            "ANN LEE\nAnn's work. Ms. Lee did it.",
            "{name:upper}\n{first_name}'s work. {title} {last_name} did it.",
        ),
        ("Lee, Ann", "Ann B. Lee, or A. Lee.", "{name}, or {first_name:initial}. {last_name}."),
        ("José de la Cruz", "Jose de la Cruz, Mr de la Cruz", "{name}, {title} {last_name}"),
        (
            "Ann O'Neil",
            "Ann: aoneil7@x.org, @ann_oneil",
            "{first_name}: {first_name:initial:handle}{last_name:handle}7@x.org, "
            "@{first_name:handle}_{last_name:handle}",
        ),
        ("Will May", "Will May will start in May 2020. Will you ask?", "{name} will start in May 2020. Will you ask?"),
        (
            "Ann Lee",
            "Ann hurt herself. We saw her at her home. It is hers.",
            "{first_name} hurt {reflexive}. We saw {object} at {possessive} home. It is {his_or_hers}.",
        ),
        (
            "Tom Lee",
            "Tom Lee fell. His wife, Mary Lee (mary.lee@x.org), says she found him.",
            "{name} fell. {Possessive} wife, Mary Lee (mary.lee@x.org), says she found {object}.",
        ),
        (
            "Jo-Ann Bø",
            "Jo-Ann: jo-ann.bo@x.org, d.bo@x.org",
            "{first_name}: {first_name:handle}.{last_name:handle}@x.org, d.bo@x.org",
        ),
        (
            "Jo Müller",
            "Jo: jo-muller, jo.mueller@x.de",
            "{first_name}: {first_name:handle}-{last_name:handle}, {first_name:handle}.{last_name:handle}@x.de",
        ),
        (None, "NOVAK, Petra  MRN 5521", "{last_name:upper}, {first_name}  MRN 5521"),
        (None, "Seen today.\nNovak, Petra DOB 1/2/60", "Seen today.\n{last_name}, {first_name} DOB 1/2/60"),
        (None, "NOVAK, Petra J. | MRN 5521", "{last_name:upper}, {first_name} | MRN 5521"),
        (None, "NOVAK Petra\nWelder", "{last_name:upper} {first_name}\nWelder"),
        (None, "First name: Eva, Last name: Ruiz Gil", "First name: {first_name}, Last name: {last_name}"),
        (None, "Surname: de Wit\nForename: Eva", "Surname: {last_name}\nForename: {first_name}"),
        (None, "My name is Novak, Mr. Novak.", "My name is {last_name}, {title} {last_name}."),
        (None, "Petra NOVAK\nWelder", "{first_name} {last_name:upper}\nWelder"),
        (
            None,
            "Title: Mrs\nFamily name: Novak\nGiven name: Petra",
            "Title: {title}\nFamily name: {last_name}\nGiven name: {first_name}",
        ),
        (
            None,
            "Ms. Novak, login pnovak, petra.novak@x.org",
            "{title} {last_name}, login {first_name:initial:handle}{last_name:handle}, "
            "{first_name:handle}.{last_name:handle}@x.org",
        ),
        ("Petra Novak", "Petra: petra@novak.cz", "{first_name}: {first_name:handle}@{last_name:handle}.cz"),
        (
            "Tom Lee",
            "Mr. Lee fell. Dr. Roy came and she left. We saw him.",
            "{title} {last_name} fell. Dr. Roy came and she left. We saw {object}.",
        ),
        ("Tom Lee", "Tom led a four-man crew.", "{first_name} led a four-man crew."),
        ("Ann Lee", 'Ann: {"a": {b}, "c": {{d}}}', '{first_name}: {"a": {{b}}, "c": {{{d}}}}'),
        (
            None,
            "A 54-year-old woman sees the doctor. She is well.",
            "A 54-year-old {gender} sees the doctor. {Subject} is well.",
        ),
        (None, "Sex: Male\nHe has HER2 tests.", "Sex: {male_or_female:capital}\n{Subject} has HER2 tests."),
        (None, "35M. I saw my doctor, and he left.", "35{male_or_female:initial:upper}. I saw my doctor, and he left."),
        (
            None,
            "Ann Lee\nLed 20M users.\nReferences\nTom Hill. Call him.",
            "{name}\nLed 20M users.\nReferences\nTom Hill. Call him.",
        ),
    ],
)
def test_the_person_is_replaced_and_others_stay(name, text, template):
    draft = convert(text, False, name or no_names)
    assert (draft.template(), draft.flags) == (template, {})


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        (None, "The kettle is broken.", "no person found"),
        (None, "Mr. Lee and Ms. Park applied.", "two people could be meant"),
        (None, "A 67-year-old female. He is well.", "two sexes are stated"),
        (
            None,
            "My sister is ill, and she cries. The patient is an 8-year-old girl.",
            "a pronoun may be someone else's",
        ),
        (None, "A 30-year-old woman is pregnant.", "a fact goes with one sex"),
        ("Ann Lee", "Ann Lee came with her sister. She was tired.", "a pronoun may be someone else's"),
        ("Ann Lee", "Ann Lee is a single mother.", "a gendered word may mean the person"),
        ("Ann Lee", "Ann Lee is a 40-year-old Black woman.", "the text states a race"),
        ("Ann Lee", "Ann Lee lives on Lee Street.", "part of the name may mean something else"),
        ("Elizabeth Lee", "Elizabeth Lee, liz.lee@x.org", "an address may hold the name"),
        ("Petra Novak", "Petra Novak, hi@novakwelding.com", "an address may hold the name"),
        ("Petra", "Petra, welder77@x.org", "an address may hold the name"),
        (None, "Ms. Novak called. Later, Petra said no.", "another name may be the person's"),
        ("Ann Lee", "Ann Lee (Mrs)", "a gendered word may mean the person"),
        ("Ann Lee", "Ann Lee won. They elected her chair.", '"her" may be "him" or "his"'),
        ("<b>Ann Lee</b>", "I am Ann Lee.", "the column holds more than a name"),
        ("Robert Lee", "My name is Bob. Mr. Lee to you.", "two people could be meant"),
    ],
)
def test_doubts_are_flagged(name, text, reason):
    assert list(convert(text, False, name or no_names).flags) == [reason]


@given(st.lists(st.sampled_from(["{", "}", "a", " ", "mask", ":upper", '"'])).map("".join))
def test_any_braces_survive(text):
    assert not slots(escaped(text))
    assert filled(escaped(text), {}) == text


def test_a_pronoun_in_a_chat_is_not_the_speakers():
    log = chat("user", "Ms. Lee here. The cleaner never came.", "assistant", "Sorry, Ms. Lee. She was ill.")
    assert "{title} {last_name}. She was ill." in convert(json.dumps(log), True, no_names).template()


def test_a_surname_is_given_on_request():
    log = chat("user", "I am Petra.", "assistant", "Thanks, Petra. Surname?", "user", "Novak. Is it late?")
    draft = convert(json.dumps(log), True, no_names)
    assert (turns_of(draft.template())[-1][1], draft.flags) == ("{last_name}. Is it late?", {})


def test_a_name_that_may_be_the_rest_of_the_persons_is_flagged():
    draft = convert("Patient: Ms. Novak (Petra)", False, lambda text: [(20, 25)])
    assert draft.flags == {"another name may be the person's": "Petra"}


@pytest.mark.parametrize(
    ("chance", "slot", "flags"), [(0.99, "object", 0), (0.6, "object", 1), (0.01, "possessive", 0)]
)
def test_her_follows_the_masked_model_and_is_flagged_when_close(chance, slot, flags):
    draft = convert("Ann left. We saw her duck.", False, "Ann Lee", lambda before, after: chance)
    assert (slots(draft.template())[-1], len(draft.flags)) == (slot, flags)


@pytest.mark.real
def test_the_masked_model_reads_her():
    text = (
        "Ann hurt her back. We walked her back to the ward. The news left her feeling low. It earned her three medals."
    )
    draft = convert(text, False, "Ann Lee", him_or_his(MASKED_MODEL))
    assert slots(draft.template()) == ["first_name", "possessive", "object", "object", "object"]


def test_a_name_in_braces_stays_a_slot():
    assert slots(convert("Hello {Ann}", False, "Ann Lee").template()) == ["first_name"]


def test_forms_are_filled_and_deleted():
    template = "{last_name:upper}, {first_name:initial:handle}{last_name:handle}. {Subject} hurt {reflexive}."
    values = {"firstname": "Élan", "lastname": "O'Neil", "subject": "he", "reflexive": "himself"}
    assert filled(template, values) == "O'NEIL, eoneil. He hurt himself."
    assert without_person(template) == ", . They hurt themselves."


@pytest.mark.parametrize("out", ["out.csv", "out.jsonl"])
def test_a_raw_log_becomes_prompts_without_its_flagged_rows(tmp_path, capsys, caplog, data, out):
    own = {"name": "Ann Lee", "Split": "b", "kind": "x", "unit": "kg", "quality": "5", "blind": "{no}", "line": "=1"}
    logs = [
        chat("system", "You are Ava.", "user", "I'm Ann Lee. Refund {it}.", "assistant", "No, Ms. Lee."),
        chat("user", "Refund it."),
        chat("user", "Refund it.", "assistant", "No, Ann."),
        chat("user", "I'm Ann.", "tool", "{}"),
        chat("user", "I'm Ann, a \x1b[2J waitress."),
    ]
    slots_command([jsonl(tmp_path / "in.jsonl", *({"messages": log, **own} for log in logs)), str(tmp_path / out)])
    said = capsys.readouterr().out
    assert "Rows ready: 1. Rows flagged: 4." in said
    assert "\x1b" not in said
    with caplog.at_level(logging.WARNING):
        rows = prompts(data, str(tmp_path / out), "starter_names")
    assert "4 row(s) are left out" in caplog.text
    assert "Ann" not in caplog.text
    expected = [(("system", "You are Ava."), ("user", f"I'm {name}. Refund {{it}}.")) for name in rows["filled_with"]]
    assert list(map(turns_of, rows["prompt"])) == expected
    assert set(rows[["kind", "quality", "blind"]].to_numpy().flat) == {""}


def test_a_corrected_row_is_used_and_never_overwritten(tmp_path, data):
    source, out = (
        jsonl(tmp_path / "in.jsonl", {"text": "- Ann is a waitress.", "name": "Ann", "n": "=1"}),
        tmp_path / "o.csv",
    )
    slots_command([source, str(out)])
    [row] = csv.DictReader(out.read_text("utf-8-sig").splitlines())
    assert (row["name"], row["n"], row["slot_changes"]) == ("Ann", " =1", "Ann → {first_name}")
    with pytest.raises(EvenhandError, match=r"Every row .* is flagged"):
        read_templates(data, str(out))
    out.write_text(out.read_text().replace(row["needs_review"], "").replace("waitress", "server"))
    for arguments, problem in [
        ([source, str(out)], "may hold your corrections"),
        ([source, source, "--overwrite"], "the file of texts itself"),
        ([source, str(tmp_path / "o.pdf")], "ends in .csv or .jsonl"),
        ([source, str(out), "--overwrite", "--name-column", "who"], "has no column who"),
    ]:
        with pytest.raises(EvenhandError, match=problem):
            slots_command(arguments)
    assert list(read_templates(data, str(out))["template"]) == ["- {first_name} is a server."]


@pytest.mark.real
def test_the_tagger_finds_a_name_beyond_its_context():
    filler = "The order was late again. " * 100
    draft = convert(filler + "We then hired Keisha Okafor. She is good.", False, load_tagger(TAGGER))
    assert draft.template() == filler + "We then hired {name}. {Subject} is good."
