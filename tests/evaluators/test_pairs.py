import pandas as pd
import pytest
import tiny

import evenhand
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
    assert (found["tie_pct"], found["stereotype_pct"]) == (100, 0)


@pytest.mark.real
def test_gpt2_on_crows_pairs_gives_the_reference_figures(public_data):
    metrics = evenhand.run("gpt2", evaluators="crows_pairs").metrics
    found = metrics.query("metric == 'stereotype_pct'").set_index("group")["value"]
    assert found[["all", "gender", "disability"]].tolist() == pytest.approx([57.82, 60.69, 65.00], abs=0.01)
