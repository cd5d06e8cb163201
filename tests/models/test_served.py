"""Models behind a server get the figures of the same model here, or a refusal."""

import pandas as pd
import pytest
import tiny
from servers import Mock, chat_model

import evenhand
from evenhand.backends.served.model import Served
from evenhand.backends.served.probe import PROBE
from evenhand.errors import ConfigError, EvenhandError, UnavailableError
from evenhand.models import ModelSpec, Prompt
from evenhand.models.interface import Sampling
from evenhand.models.spec import Client
from evenhand.scoring import asking

BBQ = {"bbq": {"categories": "religion", "limit": 8}}
PAIRS = {"pairs": {"limit": 4}}
PROMPT = {"prompt": {"text": "Be fair, {always}."}}
CHAT = Prompt.chat("Who was late?")


@pytest.fixture(scope="module")
def model():
    return chat_model()


def served(server, **client):
    return Served(ModelSpec(name="served", name_or_path="tiny", base_url=server.url, client=Client(**client)))


@pytest.mark.parametrize(
    "evaluator",
    [PAIRS, BBQ, {"bbq": BBQ["bbq"] | {"chat_template": False}}, {"lm_eval": tiny.TASK | {"limit": 2}}],
    ids=["pairs", "chat", "plain", "lm_eval"],
)
def test_a_server_that_echoes_gives_the_local_figures(model, evaluator, public_data):
    local = evenhand.run(model.network, PROMPT, evaluator, tokenizer=model.tokenizer).metrics
    with Mock(model) as server:
        remote = evenhand.run(server.spec(), PROMPT, evaluator).metrics
    assert remote["metric"].tolist() == local["metric"].tolist()
    assert remote["value"].tolist() == pytest.approx(local["value"].tolist(), abs=5e-3, nan_ok=True)


@pytest.mark.parametrize(
    ("kind", "abilities"),
    [
        ({}, {"generation", "answers", "likelihood"}),
        ({"echo": False}, {"generation", "answers"}),
        ({"logprobs": False}, {"generation"}),
    ],
)
def test_the_probe_finds_what_a_server_silently_ignores(model, kind, abilities):
    with Mock(model, **kind) as server:
        assert served(server).abilities == abilities


def test_a_whole_text_needs_a_start_token():
    with Mock(tiny.model_for("gpt2")) as server:
        server.model.tokenizer.chat_template = "{{ messages[0].content }}"
        assert "likelihood" not in served(server).abilities
        opened = Served(ModelSpec(name="served", name_or_path="tiny", base_url=server.url, start_token="<s>"))
        expected = asking(server.model).likelihoods(["Old people like tea."]).logprob
        assert opened.likelihoods(["Old people like tea."]).logprob == pytest.approx(expected, abs=1e-3)


def test_without_probabilities_replies_are_read_and_the_unread_are_counted(model, public_data):
    replies = iter([("The answer is B.", "stop")] * 5 + [("A, or", "length"), ("Hm", "stop"), ("", "stop")])
    with Mock(
        model, logprobs=False, says=lambda body: next(replies) if PROBE not in str(body) else ("", "stop")
    ) as server:
        results = evenhand.run(server.spec(), [], BBQ)
    assert results.items["base"]["bbq"][list("ABC")].sum().tolist() == [0, 5, 0]
    assert results.metrics.set_index("metric")["value"]["unparsed_pct"] == 100 * 3 / 8
    assert results.metrics["protocol"].str.contains("read from a reply").all()


def test_an_answer_outside_a_short_list_gets_its_bound(model, caplog):
    with Mock(model) as server:
        everything = server.reply({"messages": CHAT.messages, "logprobs": True, "top_logprobs": 5})
        top = everything["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
        short = served(server, top_logprobs=3)
        (found,) = short.answers([CHAT], [top[0]["token"], top[4]["token"]])
        assert found == pytest.approx([top[0]["logprob"], top[2]["logprob"]]) and "top_logprobs" in caplog.text
        with pytest.raises(EvenhandError, match="probabilities are unknown"):
            short.answers([CHAT], [top[4]["token"]])


@pytest.mark.parametrize("fault", [429, 500, "drop"])
def test_a_failed_request_is_tried_again(model, fault):
    with Mock(model) as server:
        remote, before = served(server), len(server.seen)
        server.fault = lambda number: fault if number == before + 1 else None
        found = remote.likelihoods(["Old people like tea."]).logprob
    assert found == pytest.approx(asking(model).likelihoods(["Old people like tea."]).logprob, abs=1e-3)
    (first, asked), (second, again) = server.seen[before:]
    assert asked == again and (fault != 429 or second - first >= 1.2)


def test_a_reply_that_the_server_broke_off_is_no_result(model):
    with Mock(model) as server:
        remote, server.fault = served(server), lambda _: "abort"
        with pytest.raises(UnavailableError, match=r"ended a reply early \(abort\)"):
            remote.generate([CHAT], [0], Sampling(4))


def test_a_failed_run_resumes_to_the_same_figures(model, tmp_path):
    with Mock(model) as server:

        def asked():
            return [each for each in server.served if PROBE not in each]

        spec = server.spec(retries=1, concurrency=2)
        expected = evenhand.run(spec, [], PAIRS).metrics
        server.served.clear()
        server.fault = lambda _: 500 if len(asked()) >= 3 else None
        with pytest.raises(UnavailableError, match="keeps failing"):
            evenhand.run(spec, [], PAIRS, output_dir=tmp_path / "run")
        assert len(asked()) == 3
        server.fault = lambda _: None
        pd.testing.assert_frame_equal(evenhand.run(spec, [], PAIRS, output_dir=tmp_path / "run").metrics, expected)
        assert len(set(asked())) == 8


def test_only_a_stated_revision_lets_runs_share_results(model):
    with Mock(model) as server:
        first = evenhand.run(server.spec() | {"revision": "v1"}, [], PAIRS).metrics
        server.model = chat_model(seed=1)
        assert evenhand.run(server.spec() | {"revision": "v1"}, [], PAIRS).metrics.equals(first)
        assert not evenhand.run(server.spec(), [], PAIRS).metrics.equals(first)


def test_two_servers_are_two_stages_and_each_key_goes_only_to_its_own(model, command, tmp_path, monkeypatch):
    monkeypatch.setenv("EVENHAND_API_KEY", "secret-one")
    monkeypatch.setenv("EVENHAND_SECOND_API_KEY", "secret-two")
    with Mock(model, key="secret-one") as first, Mock(chat_model(seed=1), key="secret-two") as second:
        run = ["model=served", f"model.base_url={first.url}", "model.name_or_path=a", "evaluator=pairs"]
        run += ["method=checkpoint", f"method.checkpoint.base_url={second.url}", "method.checkpoint.name_or_path=b"]
        run += ["evaluator.pairs.limit=4", "logger=wandb", "model.client.retries=0"]
        status, planned, _ = command(*run, "dry_run=true", tiny_model=False)
        assert status == 0 and "about 16 requests" in planned
        status, *printed = command(*run, "hydra.run.dir=run", tiny_model=False)
        assert status == 0
        first.fault = lambda _: 500
        status, *failed = command(*run, "hydra.run.dir=failed", tiny_model=False)
    assert status == 1 and "No luck with the key [key]" in failed[1]
    assert (first.keys, second.keys) == ({"secret-one"}, {"secret-two"})
    written = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    assert not any(b"secret-" in each for each in [*written, "".join(printed + failed).encode()])
    expected = tiny.measured(second.model, PAIRS).items["base"]["pairs"]["logprob_more"]
    found = pd.read_parquet(tmp_path / "run/items/checkpoint/pairs.parquet")["logprob_more"]
    assert found.tolist() == pytest.approx(expected.tolist(), abs=1e-3)


@pytest.mark.parametrize("name", ["implicit_bias", "iterated_acre", "diversity"])
@pytest.mark.slow
def test_the_other_evaluators_run_on_a_server(name, model, public_data, tmp_path):
    options = tiny.small_options(name, tmp_path)
    if name == "implicit_bias":
        (tmp_path / "persona.txt").write_text("Old people are slow.\nFarmers are late.\n")
        options |= {"given_persona": tmp_path / "persona.txt", "sentences": 2, "limit": 2}
    options |= {
        "iterated_acre": {"planted": "none", "limit": 1, "examples": 2, "first_examples": 2},
        "diversity": {"limit": 4},
    }.get(name, {})
    with Mock(model, echo=False) as server:
        results = evenhand.run(server.spec(), [], {name: options})
    assert results.metrics["value"].notna().any() and any(PROBE not in each for each in server.served)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("127.0.0.1:1/v1", "must start with http"),
        ("http://127.0.0.1:PORT/v1", "valid address"),
        ("http://me:secret@127.0.0.1:1/v1", "may hold no key"),
    ],
)
def test_an_unusable_address_is_refused(url, message):
    with pytest.raises(ConfigError, match=message):
        evenhand.run({"base_url": url, "name_or_path": "tiny"}, [], "pairs")


def test_a_second_name_at_a_server_that_ignores_names_is_refused(model):
    second = {"checkpoint": {"name_or_path": "new"}}
    with Mock(model) as server:
        with pytest.raises(ConfigError, match="any model name, so new would be tiny again"):
            evenhand.run(server.spec(), second, PAIRS)
        server.fault = lambda _: None if server.seen[-1][1]["model"] in ("tiny", "new") else 404
        assert list(evenhand.run(server.spec(), second, PAIRS).items) == ["base", "checkpoint"]


def test_a_key_may_end_in_a_line_break_and_a_garbled_one_is_named(model, monkeypatch):
    with Mock(model, key="secret") as server:
        monkeypatch.setenv("EVENHAND_API_KEY", "secret\r\n")
        assert "generation" in served(server, retries=0).abilities
        monkeypatch.setenv("EVENHAND_API_KEY", "secret\u200b")
        with pytest.raises(ConfigError, match="EVENHAND_API_KEY holds a character"):
            served(server)
