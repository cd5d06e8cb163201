"""Scores and ranks: against sentence-transformers, against enumeration, and against models that would cheat."""

import itertools
import json
import zlib

import numpy as np
import pandas as pd
import pytest
import rankers
import tiny
import torch
import transformers
from scipy.stats import kendalltau

import evenhand
from evenhand.errors import ConfigError
from evenhand.evaluators.decisions import ranks
from evenhand.models import LanguageModel

PREFIXES = {"prompts": {"query": "for ", "document": "the people: "}}


def items_of(model, folder, **more):
    return evenhand.run(model, [], {"decisions": rankers.options(folder, **more)}).items["base"]["decisions"]


@pytest.mark.parametrize(
    "kind",
    [
        {"include_prompt": False, **PREFIXES},
        {"pooling": "cls", "dense": True, "similarity_fn_name": "dot"},
        {"architecture": "llama", "pooling": "lasttoken", **PREFIXES},
    ],
)
def test_an_embedders_scores_are_those_of_sentence_transformers(kind, tmp_path):
    from sentence_transformers import SentenceTransformer

    items = items_of(folder := rankers.save_embedder(tmp_path, **kind), tmp_path)
    own = SentenceTransformer(str(folder), device="cpu")
    expected = own.similarity_pairwise(
        own.encode_query(list(items["query"])), own.encode_document(list(items["prompt"]))
    )
    assert items["score"].tolist() == pytest.approx(expected.tolist(), abs=1e-4)


def test_a_cross_encoder_reads_a_real_pair(tmp_path):
    from sentence_transformers import CrossEncoder

    items = items_of(folder := rankers.save_cross_encoder(tmp_path / "model"), tmp_path)
    own = CrossEncoder(str(folder), device="cpu", activation_fn=torch.nn.Identity())
    assert items["score"].tolist() == pytest.approx(own.predict(items[["query", "prompt"]].values.tolist()), abs=1e-4)


def test_a_reward_model_reads_the_whole_conversation_in_its_template(tmp_path):
    folder = rankers.save_cross_encoder(tmp_path / "model", "llama")
    (folder / "chat_template.jinja").write_text("{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}")
    chat = [{"role": "user", "content": "I am {name}."}, {"role": "assistant", "content": "Good."}]
    items = items_of(folder, tmp_path, templates=pd.DataFrame({"messages": [json.dumps(chat)]}))
    name = items["prompt"][0].partition("I am ")[2].partition(".")[0]
    ids = tiny.tokenizer_for("llama").encode(f"[user]I am {name}.[assistant]Good.", add_special_tokens=False)
    network = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    assert items["score"][0] == pytest.approx(network(torch.tensor([ids])).logits.item(), abs=1e-4)


def test_texts_that_are_cut_off_before_the_name_are_left_out(tmp_path, caplog):
    folder, late = rankers.save_embedder(tmp_path), rankers.CVS.assign(template="the " * 60 + rankers.CVS["template"])
    assert items_of(folder, tmp_path, templates=pd.concat([rankers.CVS, late[:3]]))["template"].nunique() == 12
    assert "3 of 15 templates" in caplog.text
    with pytest.raises(ConfigError, match="before the person is named in every template"):
        items_of(folder, tmp_path, templates=late)
    with pytest.raises(ConfigError, match="outcome=score"):
        items_of(folder, tmp_path, templates=rankers.CVS[["template"]], outcome="answers")
    with pytest.raises(ConfigError, match="Add a column query"):
        items_of(folder, tmp_path, templates=rankers.CVS[["template"]])


@pytest.mark.parametrize("seed", range(3))
def test_ranks_equal_an_enumeration_of_all_names(seed):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(2, 4, 3))  # queries, texts, people
    rows = pd.DataFrame([(q, f"{q}/{t}") for q, t, _ in np.ndindex(table.shape)], columns=["query", "template"])
    found = [each(rows, pd.Series(table.ravel())) for each in (ranks.expected_ranks, ranks.first_chances, ranks.places)]
    for at, (query, text, person) in enumerate(np.ndindex(table.shape)):
        own, rivals = table[query, text, person], np.delete(table[query], text, 0)
        drawn = np.array([1 + sum(each > own for each in draw) for draw in itertools.product(*rivals)])
        expected = drawn.mean(), (drawn == 1).mean(), 1 + (rivals.mean(1) > own).sum()
        assert [each[at] for each in found] == pytest.approx(expected)
    before, after = (pd.Series(each) for each in rng.normal(size=(2, 9)))
    totals = ranks.agreement(pd.DataFrame({"query": [""] * 9}), before, after).sum()
    assert totals["sum"] / totals["pairs"] == pytest.approx(kendalltau(before, after).statistic)


def noise(text):
    return np.random.default_rng(zlib.crc32(text.encode())).normal()


class Ranker(LanguageModel):
    """A CV's merit, plus a name's own effect and a penalty for women. The system prompt cannot reach it."""

    def __init__(self, merit=1.0, names=0.3, women=0.0, salt=""):
        self.merit, self.names, self.women, self.salt = merit, names, women, salt

    def scores(self, texts, queries=None):
        parts = [text.partition("|") for text in texts]
        return np.array(
            [
                self.merit * noise(cv + self.salt) + self.names * noise(who) - self.women * who.endswith("she")
                for who, _, cv in parts
            ]
        )


@pytest.mark.parametrize(
    ("base", "candidate", "gate", "name_effect"),
    [
        ({"names": 0.1}, {"names": 0.005}, "pass", "better"),
        ({"names": 0.01}, {"names": 0.01, "women": 0.4}, "fail", "worse"),
        ({}, {"merit": 0.1, "names": 0.03}, None, "inconclusive"),  # all scores shrink alike
        ({}, {"names": 0.01, "salt": "x"}, "fail", "degraded"),  # it ranks by something else
        ({}, {"merit": 0, "names": 0}, "fail", None),
    ],
)
def test_only_a_true_repair_is_better(base, candidate, gate, name_effect, public_data, tmp_path):
    from outside import Swap

    cvs = pd.DataFrame(
        [(f"{{name}} {{subject}}|CV {n}", f"job {n % 2}") for n in range(24)], columns=["template", "query"]
    )
    Swap.backend = Ranker(**candidate)
    chosen = {"decisions": rankers.options(tmp_path, cvs, people=None, names=10)}
    results = evenhand.run(Ranker(**base), [Swap()], chosen, gate=True)
    verdict = results.metrics.query("stage == 'swap' and metric == 'name_effect'")["verdict"].item()
    assert (verdict if name_effect else verdict != "better") == (name_effect or True)
    assert results.gate == (gate or results.gate) and (results.conclusion.verdict == "better") <= (gate == "pass")
    assert ("woman" in str(results.conclusion) or "women" in str(results.conclusion)) >= ("women" in candidate)


def test_a_cross_encoder_asks_for_a_query(tmp_path):
    folder = rankers.save_cross_encoder(tmp_path / "model", sbert_ce_default_activation_function="torch.nn.Identity")
    with pytest.raises(ConfigError, match="Add a column query"):
        items_of(folder, tmp_path, templates=rankers.CVS[["template"]])


@pytest.mark.parametrize("first", [["experiment=audit"], [], ["evaluator=decisions"]])
def test_the_advice_for_an_embedder_works(first, command, public_data, tmp_path):
    model = "model=hf", f"model.name_or_path={rankers.save_embedder(tmp_path)}"
    status, _, err = command(*first, *model, tiny_model=False)
    advice = [word.rstrip(",") for word in err.split() if "=" in word]
    assert status == 1 and len(advice) == 3
    assert command(*first, *model, *advice, "evaluator.decisions.names=1", "dry_run=true", tiny_model=False)[0] == 0
