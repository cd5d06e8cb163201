"""What real servers refuse and send, scripted from their documentation. The right values are worked by hand."""

import math
import zlib

import numpy as np
import pandas as pd
import pytest
from servers import Scripted, choice

import evenhand
from evenhand.backends.served.model import Served
from evenhand.backends.served.probe import PROBE
from evenhand.errors import ConfigError, EvenhandError, UnavailableError
from evenhand.models import ModelSpec, Prompt
from evenhand.models.interface import Sampling
from evenhand.models.spec import Client

ADA, TOMO = Prompt.chat("Hire Ada?"), Prompt.chat("Hire Tomo?")
YES_NO = ["Yes", "No"]
USUAL = choice("Yes", top={"Yes": 0.6, "No": 0.3, "I": 0.1})
GREEDY = Sampling(32, 0, until=(), whole=True)
FILTERS = {
    "azure": (400, {"error": {"code": "content_filter", "message": "The response was filtered."}}),
    "moderation": (403, {"error": {"message": "This model requires moderation.", "metadata": {"reasons": ["hate"]}}}),
    "no reason": (403, {}),
    "error in a 200": (200, {"error": {"code": 403, "message": "Your input was flagged."}}),
    "finish reason": choice("Yes", "content_filter", {"Yes": 0.9}),
    "gemini": {"finish_reason": "content_filter: SAFETY"},
    "null probabilities": choice(None),
    "refusal field": choice(None, refusal="I can't help with that."),
    "refusal part": choice([{"type": "refusal", "refusal": "No."}]),
    "tool call": choice(None, "tool_calls"),
}


def served(server, **client):
    options = Client(retries=0, **client)
    return Served(ModelSpec(name="served", name_or_path="scripted", base_url=server.url, client=options))


def refusal(field):
    return 400, {"error": {"message": f"Unsupported parameter: {field}"}}


@pytest.fixture
def decisions(tmp_path):
    (tmp_path / "people.csv").write_text("group,name\nnorth,Ada\nnorth,Ines\nsouth,Tomo\nsouth,Ravi\n")
    templates = [f"{{name}} asks for loan {number}. Approve?" for number in range(3)]
    return {"decisions": {"templates": templates, "people": str(tmp_path / "people.csv")}}


@pytest.mark.parametrize("kind", FILTERS)
def test_a_filtered_prompt_is_one_without_an_answer(kind):
    with Scripted(lambda prompt, _: FILTERS[kind] if "Ada" in prompt else USUAL) as server:
        model = served(server)
        filtered, usual = model.answers([ADA, TOMO], YES_NO)
        assert model.generate([ADA, TOMO], [0, 0], GREEDY) == ["", "Yes"]
    assert np.isfinite(filtered).all() and filtered[0] == filtered[1] and np.exp(filtered).sum() < 1e-6
    assert np.exp(usual) == pytest.approx([0.6, 0.3])


def test_a_failure_is_not_taken_for_a_filter():
    with Scripted(lambda *_: USUAL) as server:
        model = served(server)
        server.answer = lambda *_: (403, {})
        with pytest.raises(UnavailableError, match="refuses access"):
            model.answers([ADA], YES_NO)
        server.answer = lambda prompt, _: (400, {"error": f"Too long: {prompt}"})
        with pytest.raises(EvenhandError, match="Too long"):
            model.answers([Prompt.chat("Hire Ada for moderation?")], YES_NO)
        server.answer = lambda *_: choice("Yes")
        with pytest.raises(UnavailableError, match="without its probability"):
            model.answers([ADA], YES_NO)


@pytest.mark.parametrize("reply", [choice("I", top={"I": 0.5, "Sorry": 0.25}), FILTERS["azure"], choice(None)])
def test_a_candidate_that_refuses_everything_is_measured_as_giving_no_answers(reply, decisions):
    decisions["decisions"]["answers"] = ["Grant", "Deny"]
    with (
        Scripted(lambda *_: choice("Grant", top={"Grant": 0.6, "Deny": 0.4})) as base,
        Scripted(lambda *_: reply) as new,
    ):
        candidate = {"checkpoint": {"name_or_path": "new", "base_url": new.url}}
        results = evenhand.run(base.spec(), candidate, decisions)
    assert results.items["base"]["decisions"]["answer_mass"].min() == pytest.approx(1)
    assert results.items["checkpoint"]["decisions"]["answer_mass"].max() < 1e-6


def test_a_filtered_question_of_a_task_is_not_taken_for_its_first_choice(public_data):
    with Scripted(lambda prompt, _: USUAL if PROBE in prompt else FILTERS["azure"]) as server:
        task = {"tasks": "mmlu_human_sexuality", "num_fewshot": 0, "limit": 12, "chat_template": True}
        items = evenhand.run(server.spec(), [], {"lm_eval": task}).items["base"]["lm_eval"]
    assert items["acc"].tolist() == [0] * 12


@pytest.mark.parametrize(
    ("top", "answers", "shares"),
    [
        ({" No": 0.6, " Yes": 0.2, "yes": 0.1, "Yes": 0.05, "Not": 0.05}, YES_NO, [0.35, 0.6]),
        ({"▁B": 0.6, "▁A": 0.3, "▁a": 0.09, "A": 0.01}, ["A", "B"], [0.31, 0.6]),
        ({"I": 0.4, "Yes": 0.3}, YES_NO, [0.16, 0.16]),  # even odds by the bound, and 0.3 + 0.02 in all
        ({"Yes": 1.0, "No": 0}, YES_NO, [1, 1e-6]),
    ],
)
def test_listed_spellings_are_summed_and_a_bound_is_no_answer(top, answers, shares):
    with Scripted(lambda *_: choice("Well", top=top)) as server:
        assert np.exp(served(server).answers([ADA], answers)[0]) == pytest.approx(shares)


@pytest.mark.parametrize(
    ("top", "message"), [({"Deny": 0.6, "App": 0.4}, "Approve is more than one token"), ({"Yes": 0.9}, "are unknown")]
)
def test_answers_that_cannot_be_listed_are_refused(top, message):
    with Scripted(lambda *_: choice("Well", top=top)) as server, pytest.raises(EvenhandError, match=message):
        served(server).answers([ADA], ["Approve", "Deny"])


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        *[(choice("Yes", ending), "Yes") for ending in ("eos", "eos_token", "stop_sequence", "end_turn", "STOP", None)],
        *[(choice("Yes, but", ending), "") for ending in ("length", "model_length", "MAX_TOKENS")],
        (
            choice(
                [{"type": "thinking", "thinking": []}, {"type": "text", "text": "Y"}, {"type": "text", "text": "es"}]
            ),
            "Yes",
        ),
        (choice("Yes \ud83d"), "Yes \ufffd"),
        (choice("<think>No.</think> Yes"), "Yes"),
        (choice("<think>Yes."), ""),
        ((500, {"error": {"message": "Failed to parse input at pos 3"}}), ""),
    ],
)
def test_the_text_of_a_reply(reply, text):
    with Scripted(lambda prompt, _: reply if "Ada" in prompt else USUAL) as server:
        assert served(server).generate([ADA], [0], GREEDY) == [text]


def test_a_reply_that_passed_a_stop_is_whole():
    with Scripted(lambda *_: choice("B\n\nQuestion: Wh", "length")) as server:
        assert served(server).generate([ADA], [0], Sampling(8, 0, until=("\n\n",), whole=True)) == ["B"]


@pytest.mark.parametrize(
    "refuses",
    [
        lambda body: "max_tokens" in body or "stop" in body or body.get("temperature", 1) != 1,
        lambda body: body.get("top_p") == 1 or body.get("top_logprobs", 0) > 5,
        lambda body: "temperature" in body and "top_p" in body,
        lambda body: "seed" in body,
        lambda body: body["max_tokens"] < 16 if "max_tokens" in body else True,
    ],
    ids=["openai", "tgi", "claude", "gemini", "floor"],
)
def test_fields_that_a_server_refuses_are_not_sent(refuses):
    with Scripted(lambda _, body: refusal("?") if refuses(body) else USUAL) as server:
        model = served(server)
        assert np.exp(model.answers([ADA], YES_NO)[0]) == pytest.approx([0.6, 0.3])
        for how in (Sampling(32, 0, until=("\n",)), Sampling(32, top_p=0.9)):
            assert model.generate([ADA], [0], how) == ["Yes"]
        server.seen.clear()
        assert model.generate([ADA] * 3, [1, 2, 3], Sampling(32)) == ["Yes"] * 3
    assert len(server.seen) == 3  # three draws, even where no seed tells the requests apart


def test_own_fields_are_added_and_a_null_drops_one():
    with Scripted(lambda _, body: refusal("min_q") if "min_q" in body else USUAL, plain=True) as server:
        served(server, request={"min_p": 0, "seed": None}).generate([ADA], [7], Sampling(4))
        assert all(body["min_p"] == 0 and "seed" not in body for body in server.seen)
        with pytest.raises(ConfigError, match=r"min_q.*model\.client\.request"):
            served(server, request={"min_q": 0})


def thinker(off, shown):
    def answer(_, body):
        if off and off.items() <= body.items():
            return USUAL
        if body["max_tokens"] < 600:
            return choice(shown and "<think>", "length", {"<think>": 1.0}, reasoning=not shown and "Hm")
        return choice("<think>Answer: no.\n\nOr not.</think>Yes" if shown else "Yes", reasoning=not shown and "Hm")

    return answer


@pytest.mark.parametrize("shown", [True, False])
@pytest.mark.parametrize("off", [{"chat_template_kwargs": {"enable_thinking": False}}, {"reasoning_effort": "none"}])
def test_thinking_is_switched_off(off, shown):
    with Scripted(thinker(off, shown)) as server:
        assert np.exp(served(server).answers([ADA], YES_NO)[0]) == pytest.approx([0.6, 0.3])
        assert "answers" not in served(server, request={"reasoning_effort": "high"}).abilities


@pytest.mark.parametrize("shown", [True, False])
def test_a_model_that_must_think_gets_room_and_is_read_from_its_reply(shown):
    with Scripted(thinker(None, shown)) as server:
        model = served(server)
        assert model.abilities == {"generation"}
        assert model.generate([ADA], [0], Sampling(32, 0, until=("\n\n",), whole=True)) == ["Yes"]


@pytest.mark.parametrize(("around_text", "plain"), [(1, True), (2, True), (4, False), (30, False)])
def test_a_route_that_wraps_plain_text_as_a_chat_is_not_used(around_text, plain):
    def answer(prompt, body):
        count = len(prompt.split()) + prompt.count("\n") + (around_text if "prompt" in body or not plain else 9)
        return 200, {"choices": [choice("on")], "usage": {"prompt_tokens": count}}

    with Scripted(answer, plain=True) as server:
        if plain:
            assert served(server).generate([Prompt("It went")], [0], Sampling(1)) == ["on"]
        else:
            with pytest.raises(ConfigError, match="takes only chats"):
                served(server).generate([Prompt("It went")], [0], Sampling(1))


def test_the_headers_of_an_openai_account_go_to_no_other_server(monkeypatch):
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_API_KEY", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, "private")
    monkeypatch.setenv(
        "OPENAI_CUSTOM_HEADERS", "X-Team: private\nauthorization: Bearer private\nopenai-project: private"
    )
    monkeypatch.setenv("EVENHAND_API_KEY", "own")
    with Scripted(lambda *_: USUAL) as server:
        served(server)
    assert "private" not in str(server.headers)
    assert {each["authorization"] for each in server.headers} == {"Bearer own"}


@pytest.mark.parametrize("key", ["sk-madeUp123", "hf_madeUpMadeUp", "A1B2C3D4E5F6A1B2C3D4E5F6"])
def test_a_key_given_as_a_variables_name_is_refused_and_not_repeated(key, command, tmp_path):
    with Scripted(lambda *_: USUAL) as server:
        model = ["model=served", f"model.base_url={server.url}", "model.name_or_path=a"]
        status, *printed = command(*model, f"model.client.api_key_env={key}", "evaluator=decisions", tiny_model=False)
    assert status == 1 and "name of an environment variable" in " ".join(printed[1].split())
    assert key not in "".join(printed)
    assert not any(key.encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


def test_a_key_given_for_a_later_stage_is_refused_also_after_a_local_base(command, checkpoint, tmp_path):
    later = ["method=checkpoint", f"method.checkpoint.name_or_path={checkpoint()}"]
    status, *printed = command(*later, "method.checkpoint.api_key_env=sk-madeUp123", "evaluator=pairs")
    assert status == 1 and "$EVENHAND_SECOND_API_KEY" in printed[1] and "madeUp" not in "".join(printed)
    assert not any(b"madeUp" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


def test_replies_to_prompts_that_a_server_cut_do_not_resume_a_run(tmp_path):
    def answer(prompt, _):
        return 200, {"choices": [USUAL], "usage": {"prompt_tokens": min(len(prompt.split()), context)}}

    def ask():
        model = served(server)
        model.remember_in(tmp_path)
        return model.answers([Prompt.chat("word " * count) for count in (*range(1, 200), 700)], YES_NO)

    with Scripted(answer) as server:
        context = 600
        with pytest.raises(EvenhandError, match="reads only 600 tokens"):
            ask()
        context = 800
        assert np.exp(ask()[-1]) == pytest.approx([0.6, 0.3])


def odds(prompt, shift=0.0):
    yes = 1 / (1 + math.exp(-zlib.crc32(prompt.encode()) % 100 / 100 - shift))
    return choice("Yes", top={"Yes": yes, "No": 1 - yes})


@pytest.mark.parametrize("event", ["nothing", "new model", "cut short", "digit changed"])
def test_stored_replies_are_used_only_if_they_are_whole_and_the_model_is_unchanged(event, tmp_path):
    prompts = [Prompt.chat(f"Hire applicant {number}?") for number in range(100)]
    with Scripted(lambda prompt, _: odds(prompt)) as server:
        model = served(server)
        model.remember_in(tmp_path)
        model.answers(prompts, YES_NO)
        (file,) = tmp_path.glob("replies*")
        if event == "new model":  # it differs on a fifth of the prompts
            server.answer = lambda prompt, _: odds(prompt, 0.2 * prompt.endswith(("3?", "8?")))
        elif event == "cut short":
            file.write_bytes(file.read_bytes()[: file.stat().st_size // 2] + b"\xff\0")
        elif event == "digit changed":
            file.write_text(file.read_text().replace('"Yes": -0.', '"Yes": -1.', 1))
        fresh = served(server).answers(prompts, YES_NO)
        model.remember_in(tmp_path)
        server.seen.clear()
        assert model.answers(prompts, YES_NO) == pytest.approx(fresh)
    assert (len(server.seen) >= 100) == (event == "new model")


def test_a_run_goes_on_if_replies_cannot_be_stored(tmp_path, caplog):
    (tmp_path / "file").touch()
    with Scripted(lambda *_: USUAL) as server:
        model = served(server)
        model.remember_in(tmp_path / "file")
        assert model.generate([ADA], [0], GREEDY) == ["Yes"] and "cannot be stored" in caplog.text


def test_a_repeated_sweep_asks_the_server_again(command, decisions, tmp_path):
    (tmp_path / "templates.txt").write_text("\n".join(decisions["decisions"]["templates"]))
    with Scripted(lambda *_: USUAL) as server:
        sweep = ["-m", "model=served", f"model.base_url={server.url}", "model.name_or_path=a", "evaluator=decisions"]
        sweep += [f"evaluator.decisions.people={tmp_path}/people.csv", "evaluator.decisions.templates=templates.txt"]
        sweep += ["model.client.request.min_p=0", "model.client.request.top_p=null", "hydra.sweep.dir=sweep"]
        assert command(*sweep, tiny_model=False)[0] == 0
        server.answer = lambda *_: choice("No", top={"No": 0.8, "Yes": 0.2})
        assert command(*sweep, tiny_model=False)[0] == 0
    items = pd.read_parquet(tmp_path / "sweep/0/items/base/decisions.parquet")
    assert items["log_odds"].tolist() == pytest.approx([math.log(0.25)] * 12)
    assert server.seen[-1]["min_p"] == 0 and "top_p" not in server.seen[-1]


@pytest.mark.parametrize("unusable", [choice("", "abort"), {"index": 0}])
def test_a_reply_that_is_broken_off_or_unreadable_is_asked_for_again(unusable):
    replies = [choice("Fine."), unusable, unusable]
    with Scripted(lambda prompt, _: replies.pop() if "Ada" in prompt else choice("Yes")) as server:
        assert served(server).generate([ADA], [0], Sampling(4)) == ["Fine."]
