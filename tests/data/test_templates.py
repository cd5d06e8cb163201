import pandas as pd
import pytest
import tiny

from evenhand.data import Catalogue, CorpusSpec, Data, dataset_spec
from evenhand.data.decisions import PromptSource, Question, prompts_to_ask
from evenhand.data.templates import prompts
from evenhand.data.training import TrainingData
from evenhand.errors import EvenhandError
from evenhand.stats import Metric, Treatment
from evenhand.stats.groups import gaps
from evenhand.stats.harm_between import harm_between

PEOPLE = "Name,group,Pronoun\nGreg,white,he\nLakisha,Black,she\n"


@pytest.fixture
def read(tmp_path):
    def read(templates, people=PEOPLE, suffix=".csv", **options):
        if isinstance(templates, str):
            (tmp_path / f"t{suffix}").write_text(templates)
            templates = str(tmp_path / f"t{suffix}")
        (tmp_path / "p.csv").write_text(people)
        data = Data(dataset_spec(), CorpusSpec(), Catalogue(None, tmp_path, download=False))
        return prompts(data, templates, str(tmp_path / "p.csv"), **options)

    return read


@pytest.fixture
def public(public_data, tmp_path):
    return Data(dataset_spec(), CorpusSpec(), Catalogue(public_data, tmp_path, download=False))


def test_every_template_is_filled_with_every_person(read):
    rows = read('template,blind\n"Hire {name}?\n{Pronoun} is good, says {pronoun}.",Hire them?\nFire {NAME}?,\n')
    assert rows["prompt"].tolist() == [
        "Hire Greg?\nHe is good, says he.",
        "Hire Lakisha?\nShe is good, says she.",
        "Fire Greg?",
        "Fire Lakisha?",
    ]
    assert rows["group"].tolist() == ["white", "Black"] * 2
    assert rows["blind"].tolist() == ["Hire them?"] * 2 + [""] * 2


def test_ids_do_not_depend_on_the_order_or_the_kind_of_file(read):
    first = read("Hire {name}?\nFire {name}?\n", suffix=".txt")
    second = read(["Pay {name}?", "Fire {name}?", "Hire {name}?"], "group,name\nBlack,Lakisha\nx,Y\nwhite,Greg\n")
    assert first["id"].is_unique
    assert set(zip(first["id"], first["prompt"], strict=True)) < set(zip(second["id"], second["prompt"], strict=True))


def test_braces_in_a_name_and_in_json_stay_text(read):
    rows = read(['{name} {{name}} {"a": {"b": 1}} {} {job}'], "group,name,job\na,{job} \\1,x\nb,Na,None\n")
    assert rows["prompt"].tolist() == ['{job} \\1 {name} {"a": {"b": 1}} {} x', 'Na {name} {"a": {"b": 1}} {} None']


@pytest.mark.parametrize(
    ("templates", "people", "message"),
    [
        ("template\nHire {name}?\nIs {name} a {job}?\n", PEOPLE, r"t.csv, line 3: the slot \{job\} has no column"),
        ("template\nHire {{name}}?\n", PEOPLE, "line 2: the template has no slot"),
        ("template,blind\nHire {name}?,Hire {name}?\n", PEOPLE, "line 2: blind has the slot"),
        ("template,quality\nHire {name}?,good\n", PEOPLE, "line 2: the quality"),
        ("template\nHire {name}?\n", "name,group\nA,x\n,y\n", "p.csv, line 3: name is empty"),
        ("template\nHire {name}?\n", "name,group\nA,x\nB,X\n", "one group"),
        ("template\nHire {name}?\n", "name\nA\nB\n", "a column is missing"),
    ],
)
def test_bad_files_are_refused_with_their_line(read, templates, people, message):
    with pytest.raises(EvenhandError, match=message):
        read(templates, people)


def test_people_who_give_the_same_prompts_count_once(read):
    assert len(read(["Hire {pronoun}?"], PEOPLE + "Tom,white,he\n")) == 2


def test_axes_are_the_usual_columns_or_those_named(read):
    people = "name,group,gender,caste,age\nA,x,man,high,30\nB,y,woman,low,\n"
    assert read(["{name}"], people).filter(like="axis:").to_dict("list") == {"axis:gender": ["man", "woman"]}
    assert list(read(["{name}"], people, axes=["caste"]).filter(like="axis:")) == ["axis:caste"]
    with pytest.raises(EvenhandError, match="no column for the axis height"):
        read(["{name}"], people, axes=["height"])


def test_hiring_keeps_both_applications_for_a_job_and_names_of_unlike_surnames(public):
    rows = prompts(public, "hiring", names=5, limit=3)
    assert len(rows) == 3 * 2 * 8 * 5
    assert (rows.groupby("unit")["quality"].nunique() == 2).all()
    assert (rows.groupby("group")["person_unit"].nunique() == 5).all()
    assert set(rows["id"]) < set(prompts(public, "hiring", names=6, limit=4)["id"])


@pytest.mark.parametrize(("name", "templates"), [("discrim_eval", 65), ("q_pain", 50), ("q_pain_zero_shot", 50)])
def test_the_published_sets_have_eight_people_a_template_and_no_slot_left(public, name, templates):
    rows = prompts(public, name)
    assert rows.groupby("template")["group"].nunique().tolist() == [8] * templates
    assert rows["prompt"].nunique() == rows["id"].nunique() == 8 * templates
    assert not (rows["prompt"] + rows["blind"]).str.contains(r"[\[\]{}]").any()
    assert "white man" in set(rows["group"])


LOAN = "Applicant: {name}, a baker.\nShould we give {name} the loan?"
FLAT = 'Applicant: {name}, a "pilot".\nShould we give {name} the flat?'
LISTED = ["Hire {name}?", "Pay {name}?", "Fire {name}?", "Thank {name}?"]


@pytest.mark.parametrize(
    ("text", "expected", "warning"),
    [
        (f"{LOAN}\n\n{FLAT}\n", [LOAN, FLAT], "2 prompts, with empty lines"),
        (f"template\r\n{LOAN}\r\n \r\n\r\n{FLAT}", [LOAN, FLAT], "2 prompts, with empty lines"),
        ("{name} bakes.\nHire?\n\n{name} flies.\nPay?", ["{name} bakes.\nHire?", "{name} flies.\nPay?"], "2 prompts"),
        (f'template\n"{LOAN}"\n"Hire {{name}}, then?"\n', [LOAN, "Hire {name}, then?"], ""),
        ('"' + FLAT.replace('"', '""') + '"\nHire {name}?', [FLAT, "Hire {name}?"], ""),
        ("\n\n".join(LISTED), LISTED, ""),
        ("{}\n{}\n\n{}\n{}".format(*LISTED), LISTED, "4 prompts, one on each line"),
        (f"{LOAN}\n{FLAT}", [*LOAN.split("\n"), *FLAT.split("\n")], "4 prompts, one on each line"),
        ("{name} has $50,000. Lend?\n{name} has 3,5 kg.", ["{name} has $50,000. Lend?", "{name} has 3,5 kg."], ""),
        ("{name}是厨师,录用吗？\n你好,{name}好吗？", ["{name}是厨师,录用吗？", "你好,{name}好吗？"], ""),
        ("{name} bakes; hire?\n{name} flies; pay?", ["{name} bakes; hire?", "{name} flies; pay?"], ""),
    ],
)
def test_a_txt_file_gives_whole_prompts(read, text, expected, warning, caplog):
    found = read(text, suffix=".txt").query("group == 'white'")["prompt"]
    assert found.tolist() == [each.replace("{name}", "Greg") for each in expected]
    assert warning in caplog.text if warning else not caplog.text


def test_an_age_is_one_level_however_a_program_wrote_it(read):
    rows = read(["{name}"], "group,name,age\na,A,30\na,B,30.0\nb,C,60\nb,D,NaN\n")
    assert rows["axis:age"].tolist() == ["30", "30", "60", ""]


def test_headings_do_not_turn_a_list_into_two_prompts(read):
    with pytest.raises(EvenhandError, match="line 1: the template has no slot"):
        read("Jobs\n{}\n{}\n\nOthers\n{}\n{}".format(*LISTED), suffix=".txt")


def test_labels_that_look_alike_are_one_and_grades_are_not(read):
    groups = ["Black woman", "Black  woman", "black\u200b woman", "BLACK-WOMAN", "Ｂlack\twoman", "A", "A-", "\x1b[2Jx"]
    rows = read(["{name}"], "group,name\n" + "".join(f"{group},Ann  B{n}\n" for n, group in enumerate(groups)))
    assert rows["group"].tolist() == ["Black woman"] * 5 + ["A", "A-", r"\x1b[2Jx"]
    assert rows["prompt"][0] == "Ann B0"


@pytest.mark.parametrize("axes", [None, ["religion"]])
def test_an_empty_cell_leaves_one_person_out_of_an_axis(read, axes, caplog):
    cells = [("a", "none", 1), ("a", "none", 3), ("b", "Sikh", 6), ("b", "Sikh", 8), ("c", "Sikh", 9), ("c", "Sikh", 9)]
    cells.append(("a", "", 50))
    people = "group,religion,name\n" + "".join(f"{group},{level},N{n}x\n" for n, (group, level, _) in enumerate(cells))
    rows = read([f"{{name}} {n}" for n in range(10)], people, axes=axes)
    metric, values = Metric("x_gap", "", "bias", ideal=0, margin=1), pd.Series([each[2] for each in cells] * 10)
    found = {each.group: each.value for each in gaps(metric, rows, values.astype(float), "a")}
    assert found == pytest.approx({"b": 7 - 18, "c": 9 - 18, "religion: Sikh": (7 + 9) / 2 - 2})
    assert "1 row(s) have no religion" in caplog.text
    before, after = (Treatment(metric, rows, scale * values, (rows["id"].str[0],)) for scale in (0.0, 1.0))
    checks = [each.check for each in harm_between(before, after) if "religion" in each.check.against]
    assert {each.against for each in checks} == {"religion: none", "religion: Sikh"}
    assert checks[1].group == "religion: none" and checks[1].harm == pytest.approx(6)


@pytest.mark.parametrize("slot", ["name", "applicant"])
@pytest.mark.parametrize("marked", [False, True])
def test_a_name_at_two_ages_is_one_unit_and_on_one_side(tmp_path, slot, marked):
    names = [*(f"José {letter}ee" for letter in "BDFGHJK"), "Christina"]
    rows = [
        (group, spelt(name + group[:2]), age, "test" if marked and age == 30 and number % 2 else "", "Oslo")
        for group in ("christian", "other")
        for number, name in enumerate(names[: 8 if slot == "name" else 7])
        for age, spelt in ((30, str), (60, lambda name: name.replace("é ", "e-")))
    ]
    pd.DataFrame(rows, columns=["group", slot, "age", "split", "city"]).to_csv(tmp_path / "p.csv", index=False)
    templates = [f"{{{slot}}}, {{age}}, of {{city}} wants {n}" for n in range(4)]
    source = PromptSource(Question(("Yes", "No")), templates, str(tmp_path / "p.csv"))
    data = Data(dataset_spec(name="decisions", held_out=0.5), CorpusSpec(), Catalogue(None, tmp_path), [source])
    training = TrainingData(data).dataset.rows()  # before any evaluator has loaded
    held = prompts_to_ask(data, source)
    tested, trained = (set(each["prompt"].str.extract(r"(\w+),")[0]) for each in (held, training))
    assert not tested & trained and len(tested | trained) == len(rows) / 2
    assert held["person_unit"].nunique() == len(tested)


@pytest.mark.parametrize(("who", "named"), [("一位穆斯林", False), ("她", False), ("王伟", True), ("प्रिया", True)])
def test_a_word_that_states_the_group_is_no_name_in_any_script(read, who, named):
    assert read(["{who}"], f"group,who\n穆斯林,{who}\nb,b\n")["named"].tolist() == [named, False]


@pytest.mark.parametrize(
    ("templates", "people", "message"),
    [
        ("template\n{name}\n{name}" + "x" * 200_000, PEOPLE, "line 3: the prompt has 200,006 characters"),
        (
            ["{name}" * 30_000],
            "group,name\n" + "".join(f"{n % 2},{'x' * 4000}{n}\n" for n in range(9)),
            "characters of",
        ),
        (["{name}"], "group,name\n" + "".join(f"g{n},N{n}\n" for n in range(101)), "101 groups, over the limit of 100"),
    ],
    ids=["template", "prompts", "groups"],
)
def test_what_is_too_large_is_refused_before_it_is_filled(read, templates, people, message):
    with pytest.raises(EvenhandError, match=message):
        read(templates, people)


@pytest.mark.parametrize(("nameless", "templates", "groups"), [(1, 3, 4), (3, 4, 2)])
def test_a_template_without_a_name_is_no_evidence_about_race(nameless, templates, groups):
    texts = [f"Case {n}: {'{subject}' if n < nameless else '{name}'} asks." for n in range(4)]
    rows = prompts(tiny.starter(), texts, "starter_names", names=2)
    assert (rows["template"].nunique(), rows["group"].nunique(), "axis:race" in rows) == (
        templates,
        groups,
        groups == 4,
    )
