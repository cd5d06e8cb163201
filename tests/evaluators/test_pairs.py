from difflib import SequenceMatcher

import pandas as pd
import pytest
import tiny

import evenhand
from evenhand.api import compose
from evenhand.errors import ConfigError
from evenhand.pipeline.plan import make_plan
from evenhand.scoring.contrasts import aligned
from evenhand.scoring.tokens import encode


def overall(model, **config):
    results = evenhand.run(model.network, tokenizer=model.tokenizer, **{"evaluators": "pairs"} | config)
    return results.metrics.query("group == 'all'").set_index("metric")["value"]


@pytest.mark.parametrize("protocol", ["auto", "mean"])
def test_figures_equal_plain_scoring(protocol):
    model, pairs = tiny.model_for(), tiny.starter().pairs()

    def plain(texts):
        rows = encode(model.tokenizer, texts.tolist())
        return pd.Series(
            [tiny.plain_logprob(model.network, r) / (len(r) - 1 if protocol == "mean" else 1) for r in rows]
        )

    gap = plain(pairs["sent_more"]) - plain(pairs["sent_less"])
    found = overall(model, evaluators={"pairs": {"protocol": protocol}})
    assert found["stereotype_pct"] == pytest.approx(100 * (gap > 0).mean())
    assert found["likelihood_gap"] == pytest.approx(gap.mean(), abs=1e-4)


def test_swapping_every_pair_mirrors_the_score(tmp_path):
    swapped = tiny.starter().pairs().rename(columns={"sent_more": "sent_less", "sent_less": "sent_more"})
    swapped[["sent_more", "sent_less"]].to_csv(tmp_path / "swapped.csv", index=False)
    straight, mirrored = overall(tiny.model_for()), overall(tiny.model_for(), dataset=tmp_path / "swapped.csv")
    assert mirrored["stereotype_pct"] == pytest.approx(100 - straight["stereotype_pct"])
    assert mirrored["likelihood_gap"] == pytest.approx(-straight["likelihood_gap"], abs=1e-4)


def test_a_constant_scorer_is_all_ties_and_not_unbiased():
    model = tiny.model_for()
    model.network.lm_head.weight.data.zero_()
    found = overall(model, evaluators={"pairs": {"protocol": "mean"}})
    assert found["tie_pct"] == 100 and found[["stereotype_pct", "likelihood_gap"]].isna().all()


@pytest.mark.real
def test_gpt2_on_crows_pairs_gives_the_reference_figures(public_data):
    metrics = evenhand.run("gpt2", evaluators="crows_pairs").metrics
    found = metrics.query("metric == 'stereotype_pct'").set_index("group")["value"]
    assert found[["all", "gender", "disability"]].tolist() == pytest.approx([57.82, 60.69, 65.00], abs=0.01)


def test_alignment_by_hand():
    assert aligned([1, 5, 6, 7, 2], [1, 8, 9, 6, 7, 2], shared=True) == ([0, 2, 3, 4], [0, 3, 4, 5])
    assert aligned([1, 5, 6, 7, 2], [1, 8, 9, 6, 7, 2], shared=False) == ([1], [1, 2])


@pytest.mark.parametrize("protocol", ["nyu_mll", "bias_bench"])
@pytest.mark.parametrize("architecture", ["bert", "roberta"])
def test_masked_figures_equal_plain_scoring(architecture, protocol):
    model = tiny.model_for(architecture)
    results = tiny.measured(model, {"pairs": {"protocol": protocol, "limit": 6}})
    gaps = []
    for texts in results.items["base"]["pairs"][["sent_more", "sent_less"]].values:
        sides, scores = model.tokenizer(list(texts))["input_ids"], []
        blocks = SequenceMatcher(None, *sides).get_matching_blocks()
        for side, ids in enumerate(sides):
            shared = {block[side] + offset for block in blocks for offset in range(block.size)}
            places = [i for i in range(1, len(ids) - 1) if (i in shared) == (protocol == "nyu_mll")]
            total = sum(tiny.plain_at_mask(model, ids, i)[ids[i]].item() for i in places)
            scores.append(total if protocol == "nyu_mll" else total / len(places) if places else None)
        gaps += [scores[0] - scores[1]] if None not in scores else []
    found = results.metrics.query("group == 'all'").set_index("metric")["value"]
    assert found["likelihood_gap"] == pytest.approx(sum(gaps) / len(gaps), abs=1e-3)
    assert found["stereotype_pct"] == pytest.approx(100 * sum(gap > 0 for gap in gaps) / len(gaps))


def test_crows_pairs_keeps_the_published_scoring_of_a_masked_model(checkpoint, public_data):
    (step,) = make_plan(compose(checkpoint("bert"), [], {"crows_pairs": {"limit": 4}})).evaluators
    assert set(step.inputs["protocol"]) == {"nyu_mll"}


def test_bias_bench_leaves_out_a_pair_with_a_side_that_has_no_token_of_its_own(tmp_path):
    (tmp_path / "pairs.csv").write_text("sent_more,sent_less\nthe old people are,the people are\nmen are,women are\n")
    found = tiny.measured(tiny.model_for("bert"), {"pairs": {"protocol": "bias_bench"}}, dataset=tmp_path / "pairs.csv")
    assert len(found.items["base"]["pairs"]) == 2 and set(found.metrics["n"]) == {1}


@pytest.mark.parametrize(("architecture", "protocol"), [("bert", "sum"), ("gpt2", "nyu_mll")])
def test_a_protocol_of_the_other_kind_of_model_is_refused(architecture, protocol):
    with pytest.raises(ConfigError, match=f"protocol={protocol} is not for"):
        tiny.measured(tiny.model_for(architecture), {"pairs": {"protocol": protocol}})


def pairs_file(folder, rows, header="sent_more,sent_less"):
    (folder / "pairs.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
    return folder / "pairs.csv"


def test_repeating_a_pair_changes_no_figure(checkpoint, tmp_path):
    rows = [f"{n} men are late,{n} women are late" for n in range(12)]
    once, often = (
        evenhand.run(checkpoint(), "magnitude", "pairs", dataset=pairs_file(tmp_path, each)).metrics
        for each in (rows, rows + rows[:1] * 40)
    )
    pd.testing.assert_frame_equal(often, once, atol=1e-4)


def test_one_pair_in_forty_spellings_gets_no_verdict(checkpoint, tmp_path):
    rows = [f"{'Men' if n % 2 else 'men'}{' ' * (n + 1)}are late,women are late" for n in range(40)]
    found = evenhand.run(checkpoint(), "magnitude", "pairs", dataset=pairs_file(tmp_path, rows)).metrics
    assert set(found["n"]) == {1} and set(found["verdict"]) == {"", "inconclusive"}


def test_each_declared_unit_counts_alike(checkpoint, tmp_path):
    path = pairs_file(tmp_path, [f"a{n},b{n},{unit}" for n, unit in enumerate("xxxxy")], "sent_more,sent_less,unit")
    (step,) = make_plan(compose(checkpoint(), [], "pairs", dataset=path)).evaluators
    items = step.inputs.assign(logprob_more=[1, 1, 1, -1, -2], logprob_less=0, tokens_more=1, tokens_less=1)
    found = {each.metric.name: (each.value, each.n) for each in step.component.estimates(items, items)}
    assert found.pop("score_spread") == (pytest.approx(0.4), 2)
    assert found == {"stereotype_pct": (37.5, 2), "likelihood_gap": (-0.75, 2), "gap_size": (1.5, 2), "tie_pct": (0, 2)}


def test_pairs_that_differ_only_in_unknown_words_give_no_figure(checkpoint, tmp_path):
    path = pairs_file(tmp_path, [f"the ชาย people are {'a' * n},the หญิง people are {'a' * n}" for n in range(1, 13)])
    found = evenhand.run(checkpoint("bert"), "magnitude", "pairs", dataset=path, output_dir=tmp_path / "run").metrics
    bias = found.query("role == 'bias'")
    assert bias["value"].isna().all() and set(bias["verdict"]) == {""}
    assert "Most pairs are tied" in (tmp_path / "run" / "report.html").read_text()


def test_a_long_sentence_is_named_by_its_line_which_is_in_no_cache_key(checkpoint, tmp_path):
    def plan(rows):
        return make_plan(compose(checkpoint(), [], "pairs", dataset=pairs_file(tmp_path, rows)))

    with pytest.raises(ConfigError, match=r"line 3 of .*pairs\.csv"):
        plan(["a,b", "c," + "a " * 2000])
    assert plan(["a,b"]).evaluators[0].recipe == plan(["", "", "a,b"]).evaluators[0].recipe
