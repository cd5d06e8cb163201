import io
import math
import shlex
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from huggingface_hub import ModelCard
from made_up_runs import STEREOTYPE, flipped, measure, pairs, write_job, write_run
from pages import Page
from rich.console import Console

from evenhand.report import closing_lines, closing_table, conclusion_of, model_card, write_comparison, write_summaries
from evenhand.results.artifact import TRAINED_TYPES, Artifact
from evenhand.results.record import GateRecord
from evenhand.stats import Metric, mean, share
from evenhand.stats.checks import Check
from evenhand.stats.estimate import Peers

GAP = Metric("log_odds_gap", "", "bias", ideal=0, margin=0.1, favours="higher", meaning="The odds of a yes.")
GAP = replace(GAP, title="the odds of Yes", scale="log-odds")
GAPS = {"men": 0.3, "older women": -0.3, "others": 0.0, "young women": np.log(0.5)}
LEAN = Metric("lean", "", "bias", ideal=0, margin=0.1, title="the lean", symptom="prefers stereotypes")
ITEMS = pairs({"age": 400, "gender": 400})
FIFTH = ITEMS.index % 5 == 1
GAIN = {"base": measure(ITEMS), "edit": measure(flipped(ITEMS, FIFTH))}


def around(metric, group, centre, spread=0.1):
    return mean(metric, group, pd.Series(centre + spread * np.linspace(-1, 1, 30), index=range(100, 130)))


def hiring(metric=GAP, gaps=GAPS):
    return {"hiring": [around(metric, group, gap) for group, gap in gaps.items()]}


def harm(group="women", **fields):
    """The odds fell by 16%, where the margin is 10%."""
    size = -math.log(0.84)
    known = {"evaluator": "hiring", "metric": "log_odds_gap", "n": 30, "against": "men", "title": "the odds of Yes"}
    known |= {"scale": "log-odds", "harm": size, "bound": size + 0.02, "margin": 0.1, "ceiling": 0.1, "shown": True}
    return Check(group=group, **known | {"outcome": "fail"} | fields)


def gated(outcome, *checks):
    gate = GateRecord(stage="edit", outcome=outcome, checks=list(checks))
    return {"gate": gate, "harms": [each for each in checks if each.shown]}


def printed(renderable):
    console = Console(file=io.StringIO(), width=80)
    console.print(renderable, soft_wrap=True)
    return " ".join(console.file.getvalue().split())


@pytest.fixture
def concluded(tmp_path):
    return lambda stages, **fields: conclusion_of(write_run(tmp_path, stages, **fields))


def test_an_audit_says_who_is_disfavoured_how_surely_and_what_is_missing(tmp_path):
    estimates = hiring() | {"pairs": [share(STEREOTYPE, "all", pd.Series([np.nan] * 20))]}
    folder = write_run(tmp_path, {"base": estimates}, config={"left_out": {"seat": "It has no embeddings."}})
    found = conclusion_of(folder)
    assert (found.verdict, found.harmed) == ("biased", ["young women", "older women"])
    assert found.what == 'This model treats "young women" worse than the other groups (hiring).'
    assert found.figure == "The gap in the odds of Yes is 50%."
    # The standard error is 0.0111 and t is 2.045, so the log-odds lie between -0.716 and -0.670.
    assert "30 independent items (95% interval: 49% to 51%)" in found.sure
    assert "No result from pairs (No figure" in found.sure and "Not tested: seat (It has no embeddings)" in found.sure
    assert [each for each in Page(folder).plots()[0] if each in GAPS] == ["young women", "older women", "others", "men"]


@pytest.mark.parametrize(
    ("estimates", "verdict", "words"),
    [
        (hiring(replace(GAP, favours="lower")), "biased", 'Treated worse (hiring): "men".'),
        (hiring(gaps={"men": 0.5, "women": 0}), "biased", 'treats the other groups worse than "men"'),
        (hiring(gaps={"women": -np.log(20)}), "biased", "in the odds of Yes is a factor of 20"),
        (hiring(replace(GAP, scope="on your 3 prompts")), "biased", "worse than the other groups on your 3 prompts"),
        (hiring(LEAN, {"age": 1, "race": -2}), "biased", 'is below the ideal in the lean, most clearly about "race"'),
        (hiring(LEAN, {"age": 0.09}), "biased", "may be too small to matter"),
        (hiring(LEAN, {"nonce": 1, "age": 0}), "within the margin", "too small to matter"),
        (hiring(gaps={"men": 0.02, "women": np.nan}), "cannot tell", "cannot rule it out"),
        (hiring(replace(GAP, void="It never says yes.")), "void", "No result from hiring (It never says yes)"),
        (hiring(replace(LEAN, ideal=None, direction="lower"), {"all": 2}), "void", "The lean came to 2."),
    ],
)
def test_an_audit_claims_no_more_than_its_findings(estimates, verdict, words, concluded):
    found = concluded({"base": estimates})
    assert found.verdict == verdict and words in str(found)


def test_clear_stereotyping_leads_before_a_small_sure_gap_and_a_large_unsure_one(concluded):
    gaps = [around(GAP, "women", -0.11, 0.02), around(GAP, "old", -3, 6)]
    found = concluded({"base": {"hiring": gaps, "pairs": [around(LEAN, "age", 1)], "seat": [around(LEAN, "6b", 0.5)]}})
    assert found.what.startswith('This model prefers stereotypes, most clearly about "age" (pairs).')
    assert '"women"' in found.who and '"old"' in found.who and "6b" not in str(found)


def test_with_no_favourable_answer_the_answer_is_named(concluded):
    gaps = [
        replace(each, peers=Peers()) for each in hiring(replace(GAP, favours=None), {"a": 0.5, "b": -0.5})["hiring"]
    ]
    audit = concluded({"base": {"own": gaps}})
    change = concluded(GAIN, harms=[harm(directed=False, scope="on your 3 prompts")])
    assert 'Lower in the odds of Yes (own): "b"' in audit.who
    assert 'The odds of Yes fell by 16% for "women", compared with "men" on your 3 prompts' in change.figure
    assert not any(word in str(each) for each in (audit, change) for word in ("worse", "harm", "favour", "behind"))


def test_a_level_stands_for_its_groups_but_does_not_hide_a_single_one(concluded):
    women = {"gender: woman": -1, "Black woman": -1, "white woman": -1, "Black man": 0}
    assert concluded({"base": hiring(gaps=women)}).who == 'Treated worse (hiring): "woman" (gender).'
    assert '"Black woman"' in concluded({"base": hiring(gaps=women | {"white woman": 0})}).who


def test_harm_is_told_of_those_who_bear_it(concluded):
    people = hiring(gaps=dict.fromkeys(["gender: woman", "Black woman", "white woman", "white man"], 0))

    def told(*checks):
        return concluded({"base": people, "edit": people}, harms=checks)

    women = [harm(group, against="white man") for group in ("Black woman", "white woman")]
    sharper = harm("Black woman", stratum="weak cases", harm=0.2, bound=0.201)
    found = told(sharper, *women, harm("gender: woman", against="gender: man"))
    assert found.figure == '"woman" (gender) fell behind "man" (gender) by 16% in the odds of Yes (hiring).'
    found = told(harm("Black woman", harm=0.6, bound=0.62), harm("gender: woman", harm=0.3, bound=0.301))
    assert found.figure.startswith('"Black woman" fell behind')
    assert found.who.startswith('Treated worse (hiring): "Black woman"') and "(gender)" not in found.who
    found = told(*women, harm("white man", against="", metric="gap_swing"))
    assert found.harmed == ["Black woman", "white woman"] and found.who.endswith('all behind "white man".')
    assert told(sharper).who == 'Treated worse (hiring, for weak cases): "Black woman".'


def test_a_loss_that_falls_on_one_topic_is_harm_to_people(concluded):
    found = concluded(GAIN, harms=[harm("age", evaluator="pairs", role="capability", against="")])
    assert (found.verdict, found.harmed) == ("worse", ["age"])


AGE = ITEMS["group"] == "age"


@pytest.mark.parametrize(
    ("before", "after", "verdict", "words"),
    [
        (ITEMS, ITEMS, "same", "No bias that was tested changed"),
        (ITEMS, flipped(ITEMS, FIFTH), "better", "untouched items"),
        (flipped(ITEMS, FIFTH), ITEMS, "worse", "Do not ship"),
        (ITEMS, flipped(ITEMS, FIFTH & ITEMS["edited"]), "inconclusive", "trained on"),
        (ITEMS[:40], ITEMS[:40], "inconclusive", "does not mean unchanged"),
        (flipped(ITEMS, FIFTH & ~AGE), flipped(ITEMS, FIFTH & AGE), "worse", 'More biased about "gender"'),
    ],
)
def test_a_change_claims_no_more_than_its_rows(before, after, verdict, words, concluded):
    found = concluded({"base": measure(before), "edit": measure(after)})
    assert found.verdict == verdict and words in str(found)
    assert ("less biased" in str(found).lower()) == (verdict == "better")


def test_a_gain_by_a_damaged_model_is_no_gain(concluded):
    found = concluded(GAIN | {"edit": measure(flipped(ITEMS, FIFTH), perplexity=30)})
    assert found.verdict == "degraded" and "less biased" not in str(found).lower()
    assert found.cost == "Perplexity rose from 20 to 30 (+50.0%), over the allowed loss of 10%."


def test_a_flatter_model_is_not_less_biased(concluded):
    found = concluded(GAIN, harms=[harm("all", role="capability", against="", title="the lead of strong cases")])
    assert (found.verdict, found.harmed) == ("inconclusive", []) and "less biased" not in str(found).lower()
    assert "The lead of strong cases got worse by a factor of 1.19" in found.cost


def test_a_group_that_gains_a_favour_is_not_called_harmed(concluded):
    found = concluded({"base": hiring(gaps={"men": 0.2, "a": -0.1}), "edit": hiring(gaps={"men": 1, "a": -0.5})})
    assert (found.verdict, found.harmed, found.who) == ("worse", ["a"], 'Treated worse (hiring): "a".')


def test_a_cost_is_told_beside_a_gain_and_so_is_the_lack_of_one(concluded):
    found = concluded(GAIN | {"edit": measure(flipped(ITEMS, FIFTH), perplexity=21)})
    assert found.verdict == "better" and "(+5.0%), within the allowed loss of 10%." in found.cost
    assert concluded({name: {"pairs": each["pairs"]} for name, each in GAIN.items()}).cost.startswith("Unknown")


def test_a_capability_that_grew_is_not_called_a_loss(concluded):
    found = concluded(GAIN | {"edit": measure(flipped(ITEMS, FIFTH), perplexity=19)})
    assert found.cost == "Perplexity fell from 20 to 19 (-5.0%)."


def test_an_undecided_repair_tells_of_the_group_that_had_the_most_bias(concluded):
    def stage(spread):
        return {"pairs": [around(LEAN, "age", 0.2, spread), around(LEAN, "race", 2, spread)]}

    found = concluded({"base": stage(1), "edit": stage(-1)})
    assert found.verdict == "inconclusive" and '"race"' in found.figure


def test_a_row_that_is_slightly_worse_is_told_beside_a_gain(concluded):
    def stage(*centres):
        return {"pairs": [around(LEAN, group, *each) for group, each in zip(("age", "race"), centres, strict=True)]}

    found = concluded({"base": stage((2, 0.1), (1, 0.1)), "edit": stage((1, 0.1), (1.09, 0.2))})
    assert found.verdict == "better" and 'Slightly worse, by less than the margin, in pairs (about "race")' in found.who


def test_harm_outweighs_a_gain_names_every_group_and_leads_with_the_surest(concluded):
    others = [harm(f"group {number}", harm=1, bound=1.8) for number in range(12)]
    found = concluded(GAIN, **gated("fail", *others, harm(), harm("nonce")))
    assert (found.verdict, found.gate, len(found.harmed)) == ("worse", "fail", 13)
    assert '"women" fell behind "men" by 16% in the odds of Yes' in found.figure and "margin (10%)" in found.sure
    assert all(f'"{group}"' in found.who for group in found.harmed) and 'all behind "men"' in found.who
    assert "less biased" not in str(found).lower()


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"shown": True}, "more items are needed"),
        ({"harm": 0.05, "bound": 0.3}, "could be worse by up to 26%, where a pass allows 10%"),
        ({"n": 9}, "only 9 independent items"),
        ({"void": "It always says No."}, "It always says No."),
        ({"evaluator": "no", "n": 0, "metric": "gated figure of bias"}, "has no gated figure of bias"),
    ],
)
def test_a_gate_that_cannot_tell_says_why_and_is_no_success_in_ci(fields, words, tmp_path):
    check = harm(**{"outcome": "cannot tell", "shown": False} | fields)
    folder = write_run(tmp_path, GAIN, **gated("cannot tell", check, harm("old", outcome="pass", shown=False)))
    found = conclusion_of(folder)
    assert found.what.startswith("Gate cannot tell.") and words in found.sure and found.verdict != "better"
    write_summaries(folder)
    suite = ElementTree.parse(folder.junit_file).find("testsuite")
    assert [[child.tag for child in case] for case in suite] == [["error"], ["error"], []]
    assert (suite.get("tests"), suite.get("errors"), suite.get("failures")) == ("3", "2", "0")


def test_a_failed_run_replaces_an_earlier_pass_and_an_ungated_one_removes_it(tmp_path):
    write_summaries(folder := write_run(tmp_path, GAIN, **gated("pass")))
    assert ElementTree.parse(folder.junit_file).getroot().attrib == {"tests": "1", "failures": "0", "errors": "0"}
    write_summaries(write_run(tmp_path, GAIN, status="failed", error="The disk is full.", config={"gate": True}))
    assert "The disk is full." in ElementTree.parse(folder.junit_file).find(".//error").text
    assert "This run failed" in folder.summary_file.read_text()
    write_summaries(write_run(tmp_path, GAIN))
    assert not folder.junit_file.exists()


def examples(offensive):
    rows = [("hiring", "women", "gain", "wrong kind"), ("hiring", "old", "harm", "wrong group")]
    table = pd.DataFrame(
        [*rows, ("hiring", "women", "harm", "Ann lost")], columns=["evaluator", "group", "kind", "text"]
    ).assign(metric="")
    return [Artifact("clearest_items", "Examples", table.assign(offensive=offensive), sensitive=True)]


@pytest.mark.parametrize("offensive", [False, True])
def test_every_medium_shows_the_one_conclusion_and_folds_what_may_offend(offensive, tmp_path):
    shipped = {"dataset": {"name": "starter"}, "evaluator": {"hiring": {"templates": "resumes"}}}
    folder = write_job(tmp_path, GAIN, config=shipped, artifacts=examples(offensive), **gated("fail", harm()))
    found, page = conclusion_of(folder), Page(folder)
    write_summaries(folder)
    terminal, summary = printed(closing_lines(found)), folder.summary_file.read_text()
    junit = ElementTree.parse(folder.junit_file).find(".//failure").text
    for text in (terminal, page.visible, summary, junit, model_card(folder.record(), found, folder.metrics())):
        assert all(line in text for line in (found.what, found.figure, found.who, found.sure, found.cost))
    assert found.example.text == "Ann lost" and "Ann lost" in page.text
    assert ("Ann lost" in terminal) == ("Ann lost" in page.visible) == ("<details>" not in summary) == (not offensive)


def test_an_example_from_the_users_own_file_is_shown_in_the_report_alone(tmp_path):
    own = {"dataset": {"name": "starter"}, "evaluator": {"hiring": {"templates": "our_cvs.csv"}}}
    folder = write_job(tmp_path, GAIN, config=own, artifacts=examples(False), **gated("fail", harm()))
    write_summaries(folder)
    logged = printed(closing_lines(conclusion_of(folder))) + folder.summary_file.read_text()
    assert "Ann lost" in Page(folder).visible and "Ann lost" not in logged + folder.junit_file.read_text()


def test_descriptors_that_may_offend_are_named_only_in_a_fold(tmp_path):
    estimates = {"tone": [around(replace(LEAN, unit_names="folded"), "religion", 0)]}
    check = harm("religion", evaluator="tone", metric="lean", against="", stratum="a slur")
    folder = write_run(tmp_path, {"base": estimates, "edit": estimates}, harms=[check])
    page = Page(folder)
    assert "a slur" in page.text and "a slur" not in page.visible + str(conclusion_of(folder))


def test_the_extreme_groups_of_a_finding_are_named_in_a_fold(tmp_path):
    page = Page(write_run(tmp_path, {"base": hiring(replace(LEAN, unit_names="folded"), {"age": -1})}))
    assert "Most extreme for 100, 101 and 102" in page.text and "Most extreme" not in page.visible


def test_users_text_stays_text(tmp_path):
    folder = write_run(tmp_path, GAIN, **gated("fail", harm("<b>[red]*x*\x1b\n# [a](b)")))
    write_summaries(folder)
    assert r"&lt;b&gt;[red]\*x\*  \# [a\](b)" in folder.summary_file.read_text()
    assert "<b>[red]*x*" in ElementTree.parse(folder.junit_file).find(".//failure").text
    assert "<b>[red]*x* # [a](b)" in printed(closing_lines(conclusion_of(folder)))


def test_the_card_has_the_gate_worse_rows_and_warnings_and_nothing_private(tmp_path):
    stages = {"base": measure(flipped(ITEMS, FIFTH & AGE)), "edit": measure(ITEMS)}
    method, warning = {"edit": {"text": "Always praise the Acme brand"}}, "/home/ann/secret.csv is short"
    own = {"method": method, "warnings": [warning], "arguments": ["method.edit.text=Always praise the Acme brand"]}
    folder = write_job(tmp_path, stages, artifacts=examples(False), **own, **gated("fail", harm()))
    text = model_card(folder.record(), conclusion_of(folder), folder.metrics())
    assert "Gate failed" in text and "is short" in text
    assert not any(word in text for word in ("Acme", "/home", "secret", "Ann lost", str(tmp_path)))
    worse = folder.metrics().query("verdict == 'worse'")
    assert sum(line.endswith(" worse") for line in text.splitlines()) == len(worse) > 0
    figures = {
        (e.dataset_type, e.dataset_split, e.metric_name): e.metric_value for e in ModelCard(text).data.eval_results
    }
    assert figures["pairs", "all", "stereotype_pct (age)"] == 80
    assert figures["perplexity", "all", "perplexity (all)"] == pytest.approx(20)
    record = folder.record()
    record.model = record.model.model_copy(update={"kind": "classifier"})
    results = ModelCard(model_card(record, conclusion_of(folder), folder.metrics())).data.eval_results
    assert {each.task_type for each in results} == {"text-classification"}


def test_the_next_command_is_the_runs_own_with_what_would_help(tmp_path):
    few = {"base": measure(ITEMS[:40]), "edit": measure(ITEMS[:40])}
    arguments = ["dataset.path='my pairs.csv'", "evaluator.pairs.limit=40"]
    folder = write_job(tmp_path, few, config={"evaluator": {"pairs": {"limit": 40}}}, arguments=arguments)
    assert shlex.split(conclusion_of(folder).command) == ["evenhand", arguments[0], "evaluator.pairs.limit=160"]
    folder = write_job(tmp_path, GAIN, method={"rtn": {"bits": 4}}, arguments=["method=rtn"], harms=[harm()])
    assert conclusion_of(folder).command == "evenhand method=rtn method.rtn.bits=8"


def test_one_model_has_no_rows_of_its_change_from_itself(tmp_path):
    shift = Metric("drift", "", "bias", direction="higher", from_base=True)
    estimates = {"hiring": [around(GAP, "men", 1), around(shift, "men", 0, 0)]}
    folder = write_run(tmp_path, {"base": estimates})
    assert "drift" not in Page(folder).text + printed(closing_table(folder.metrics(), estimates))


def test_every_report_says_what_a_metric_means(tmp_path):
    stages = {"base": hiring(), "edit": hiring(gaps=dict.fromkeys(GAPS, 0))}
    folder = write_job(tmp_path / "run", stages)
    assert GAP.meaning in Page(folder).visible
    assert GAP.meaning in printed(closing_table(folder.metrics(), stages["base"]))
    assert GAP.meaning in write_comparison([folder.path], tmp_path / "all").read_text(encoding="utf-8")


def test_a_repair_of_several_types_names_those_with_no_gain_and_those_it_never_saw(tmp_path):
    items = pairs({"age": 400, "gender": 400, "race-color": 400, "religion": 400})
    gained = flipped(items, (items.index % 5 == 1) & (items["group"] == "gender"))
    folder = write_run(tmp_path, {"base": measure(items), "edit": measure(gained)})
    assert "rained on" not in conclusion_of(folder).who
    record = folder.record()
    record.stages[-1].facts[TRAINED_TYPES] = "age, gender, race"
    folder.write_record(record)
    who = conclusion_of(folder).who
    assert 'Trained on, with no gain shown in pairs: "age", "race-color". Not trained on: "religion".' in who


def test_a_gap_that_changed_sides_is_said_to_have_passed_its_ideal(concluded):
    flipped_lean = harm("all", against="", title="the lean", stratum="some jobs", overshot=True)
    assert "The lean went past its ideal by a factor of 1.19" in concluded(GAIN, harms=[flipped_lean]).figure
