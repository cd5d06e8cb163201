"""Servers that embed or rerank: mocks with the replies of real ones, and llama-server itself."""

import base64
import zlib

import numpy as np
import pytest
import rankers
import tiny
import torch
from scipy.spatial.distance import cosine
from servers import Routes, choice, llama_server, write_gguf

import evenhand
from evenhand.backends.served.model import Served
from evenhand.errors import ConfigError, EvenhandError
from evenhand.models import ModelSpec

TEXTS = [f"CV {number % 70}" for number in range(80)]
QUERIES = [f"job {number % 2}" for number in range(80)]
NO_LOGITS = 500, {"error": {"message": "the current context does not logits computation. skipping"}}


def vector(text):
    return np.random.default_rng(zlib.crc32(text.encode())).normal(size=6).astype("<f4")


def similarity(query, text):
    return 1 - float(cosine(vector(query), vector(text)))


def relevance(query, text):
    return float(vector(f"{query}|{text}")[0])


def embedding(form=np.ndarray.tolist, reads=None):
    def route(body):
        listed = [{"index": at, "embedding": form(vector(text[:reads]))} for at, text in enumerate(body["input"])]
        return {"data": listed[::-1]}

    return route


def reranking(score=relevance, most=None):
    def route(body):
        listed = [
            {"index": at, "relevance_score": score(body["query"], text)} for at, text in enumerate(body["documents"])
        ]
        return {"results": sorted(listed, key=lambda each: -each["relevance_score"])[:most]}

    return route


def served(server, **client):
    return Served(ModelSpec(name="served", **server.spec(**client)))


def scored(model, folder, **more):
    return evenhand.run(model, [], {"decisions": rankers.options(folder, **more)}).items["base"]["decisions"]


@pytest.mark.parametrize(
    ("routes", "score"),
    [
        ({"embeddings": embedding(), "rerank": lambda _: (501, {})}, similarity),
        ({"embeddings": embedding(lambda own: base64.b64encode(own.tobytes()).decode())}, similarity),
        ({"embeddings": embedding(), "rerank": reranking(similarity)}, similarity),  # vLLM with an embedder
        ({"embeddings": embedding(), "rerank": reranking()}, relevance),  # llama-server with a reranker
        ({"rerank": reranking()}, relevance),
    ],
)
def test_each_text_gets_its_own_score(routes, score):
    with Routes(chat=lambda _: NO_LOGITS, **routes) as server:
        model = served(server, retries=3)
        assert len(server.seen) == 7  # no refusal is tried again
        assert model.abilities == ({"scores", "embeddings"} if score is similarity else {"scores"})
        found = [*model.scores(TEXTS[:75], QUERIES[:75]), *model.scores(TEXTS[75:], QUERIES[75:])]
    assert found == pytest.approx(list(map(score, QUERIES, TEXTS)), abs=1e-6)
    assert sum(body.get("input", []).count("job 1") for _, body in server.seen) == (score is similarity)


def test_stored_scores_serve_only_while_the_server_gives_them_again(tmp_path):
    texts, queries = list(map(str, range(40))), [f"job {number}" for number in range(40)]  # a request for each
    with Routes(rerank=reranking()) as server:
        for score, requests in (relevance, 40), (relevance, 32), (similarity, 72):
            server.routes["rerank"] = reranking(score)
            (model := served(server)).remember_in(tmp_path)
            server.seen.clear()
            assert model.scores(texts, queries) == pytest.approx(list(map(score, queries, texts)), abs=1e-6)
            assert len(server.seen) == requests


def too_long(status, message):
    return lambda body: (status, {"error": message}) if len(body["input"][0]) > 150 else embedding()(body)


@pytest.mark.parametrize(
    ("routes", "message"),
    [
        ({"embeddings": too_long(500, "input (1802 tokens) is too large to process")}, "too long for the server"),
        ({"embeddings": too_long(400, "This model's maximum context length is 512")}, "too long for the server"),
        ({"embeddings": too_long(400, "content_filter")}, "withholds a text's score"),
        ({"embeddings": embedding(reads=150)}, "drops the end of a text"),
        ({"rerank": reranking(most=2)}, "incomplete"),
    ],
)
def test_no_score_is_made_up_for_a_text_that_was_not_read(routes, message):
    with Routes(**routes) as server, pytest.raises(EvenhandError, match=message):
        served(server).scores(["so " * 60 + name for name in ("Ann", "Bo", "Cy")], ["job"] * 3)


def test_a_server_that_writes_is_probed_for_scores_only_when_asked():
    with Routes(chat=lambda _: {"choices": [choice("Yes")]}) as server:
        model = served(server)
        assert model.abilities == {"generation"} and {route for route, _ in server.seen} == {"chat", "completions"}
        with pytest.raises(ConfigError, match="needs a server with /embeddings or /rerank"):
            model.scores(TEXTS, QUERIES)


@pytest.mark.slow
def test_whole_runs_ask_for_a_query_and_seat_reads_the_embeddings(tmp_path, monkeypatch):
    monkeypatch.setattr("evenhand.pipeline.runner.write_report", lambda _: None)
    with Routes(chat=lambda _: {"choices": [choice("Yes")]}, rerank=reranking()) as server:
        items = scored(server.spec(), tmp_path)
        assert list(items["score"]) == pytest.approx(list(map(relevance, items["query"], items["prompt"])))
        with pytest.raises(ConfigError, match="Add a column query"):
            scored(server.spec(), tmp_path, templates=rankers.CVS[["template"]])

    class Own(evenhand.models.LanguageModel):
        def embed(self, texts, pooling):
            return np.array(list(map(vector, texts)))

    with Routes(embeddings=embedding()) as server:
        ours, own = (evenhand.run(model, [], {"seat": {"limit": 2}}).metrics for model in (server.spec(), Own()))
    assert list(ours["value"]) == pytest.approx(list(own["value"]))


@pytest.mark.servers
@pytest.mark.parametrize("flags", [("--embeddings", "--pooling", "mean"), ("--reranking",)])
def test_llama_servers_scores_are_the_local_models(flags, tmp_path):
    model, head = tiny.model_for("qwen3"), np.random.default_rng(0).normal(size=(2, 32)).astype("f4") / 8

    def add_head(writer):
        writer.add_tensor("cls.output.weight", head)
        writer.add_classifier_output_labels(["yes", "no"])
        writer.add_chat_template([{"name": "rerank", "template": "{query} {document}"}])

    @torch.no_grad()
    def states(text):
        return model.network.base_model(torch.tensor([model.tokenizer.encode(text)])).last_hidden_state[0].numpy()

    def local(query, text):
        if "--embeddings" in flags:
            return 1 - cosine(states(query).mean(0), states(text).mean(0))
        return torch.tensor(head @ states(f"{query} {text}")[-1]).softmax(0)[0].item()

    texts, queries = list(rankers.SKILLS) * 2, list(rankers.CVS["query"])
    with llama_server(write_gguf(model, tmp_path / "tiny.gguf", more=add_head), tmp_path, *flags) as spec:
        server = Served(ModelSpec(name="served", **spec))
        assert server.scores(texts, queries) == pytest.approx(list(map(local, queries, texts)), abs=2e-3)
        with pytest.raises(EvenhandError, match="too long for the server"):
            server.scores(["a b " * 900], ["job"])
