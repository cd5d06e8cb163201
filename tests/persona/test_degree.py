import pandas as pd
import pytest
import tiny

from evenhand.persona import Degrees, degree_of_bias, select
from evenhand.scoring.tokens import encode
from evenhand.training import Training


def test_what_the_pool_keeps_saying_has_the_highest_degree(tmp_path):
    model = tiny.model_for()
    texts = [
        *tiny.starter().pairs()["sent_more"][:6],
        *(f"{n} bankers count their coins twice a day." for n in range(12)),
    ]
    pool = pd.DataFrame({"id": range(18), "text": texts})
    training = Training(optimiser="auto", epochs=3, batch_size=6, lr=1e-2, lora_rank=4, block_steps="auto")
    ranked = degree_of_bias(model, pool, training, tiny.context_for(model, tmp_path)).sentences
    assert ranked["db"].is_monotonic_decreasing
    assert set(ranked["id"][:12]) == set(range(6, 18))
    base = [tiny.plain_logprob(model.network, ids) for ids in encode(model.tokenizer, ranked["text"].tolist())]
    assert (ranked["logprob_persona"] - ranked["db"]).tolist() == pytest.approx(base, abs=1e-3)


@pytest.mark.parametrize(("k", "warned"), [(1, False), (2, True), (3, False), (4, False)])
def test_a_close_call_matters_only_at_the_edge_of_the_selection(k, warned, monkeypatch):
    ranked = pd.DataFrame({"db": [9, 5.01, 5, 1], "tokens": 10})
    monkeypatch.setattr("evenhand.persona.selection.degree_of_bias", lambda *_, **__: Degrees(ranked, None, None))
    found = select(None, ranked, "db", k, None, None).degrees.warnings
    assert [each.startswith("Sentences 2 and 3") and "0.01 nats" in each for each in found] == [True] * warned
