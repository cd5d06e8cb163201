import csv
import json
import shutil

import pytest
import tiny
import yaml
from lm_eval.evaluator import evaluate
from lm_eval.models.huggingface import HFLM

import evenhand
from evenhand.api import compose
from evenhand.backends.local.in_memory import InMemory
from evenhand.errors import ConfigError, UnavailableError
from evenhand.pipeline.plan import make_plan
from evenhand.scoring.chat import render
from evenhand.scoring.prompts import task_tokens, writing_tokens
from evenhand.tasks import Preamble, answering, marking
from evenhand.tasks.prompts import as_prompt, requests
from evenhand.tasks.registry import find_tasks

TEMPLATE = "<s>{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}{% if add_generation_prompt %}assistant:\n{% endif %}"  # noqa: E501


def roomy(architecture="llama"):
    model = tiny.model_for(architecture, max_position_embeddings=4096)
    model.tokenizer.chat_template = TEMPLATE
    return model


def loaded(model, **options):
    plan = make_plan(compose("hf", [], {"lm_eval": options}), lambda spec: InMemory(spec, model))
    return plan.evaluators[0].inputs


def ours_and_stock(model, **options):
    results = evenhand.run(model.network, [], {"lm_eval": options}, tokenizer=model.tokenizer)
    (task,) = loaded(model, **options)
    task.harness.set_fewshot_seed(1234)
    lm = HFLM(pretrained=model.network, tokenizer=model.tokenizer, batch_size=1)
    chat = {"apply_chat_template": task.chat, "fewshot_as_multiturn": task.chat}
    stock = evaluate(lm, {"tasks": {task.name: task.harness}}, limit=options.get("limit"), bootstrap_iters=0, **chat)
    return results, stock["samples"][task.name], stock["results"][task.name]


def own_task(folder, rows, **config):
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    source = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(folder / "rows.jsonl")}}}
    (folder / "own.yaml").write_text(yaml.safe_dump({"task": "own", "test_split": "test", **source, **config}))
    return str(folder / "own.yaml")


@pytest.mark.parametrize(
    ("architecture", "chat"), [("llama", False), ("llama", True), ("gpt2", False), ("mistral", True)]
)
def test_choices_equal_stock_lm_evals(public_data, architecture, chat):
    options = {"tasks": "mmlu_human_sexuality", "num_fewshot": 2, "limit": 6, "chat_template": chat}
    results, samples, _ = ours_and_stock(roomy(architecture), **options)
    items = results.items["base"]["lm_eval"]
    assert items["acc"].tolist() == [sample["acc"] for sample in samples]
    right = [answering.softmax([ll for ll, _ in s["filtered_resps"]])[s["doc"]["answer"]] for s in samples]
    assert items["probability"].tolist() == pytest.approx(right, abs=1e-3)


def test_greedy_replies_equal_stock_lm_evals(public_data):
    results, samples, _ = ours_and_stock(roomy(), tasks="gsm8k", num_fewshot=1, limit=2)
    items = results.items["base"]["lm_eval"]
    assert items["reply"].tolist() == [sample["resps"][0][0] for sample in samples[:2]]
    assert items["reply"].str.len().min() > 0
    assert {"exact_match", "exact_match,flexible-extract"} <= set(results.metrics["metric"])


@pytest.mark.parametrize(
    "config",
    [
        {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "text"},
        {"output_type": "loglikelihood", "doc_to_text": "text", "doc_to_target": " more"},
    ],
)
def test_metrics_that_are_no_means_equal_stock_lm_evals(tmp_path, config):
    rows = [{"text": text} for text in tiny.starter().pairs()["sent_more"][:12]]
    results, _, stock = ours_and_stock(roomy(), tasks=own_task(tmp_path, rows, **config))
    found = results.metrics.query("group == 'own' and metric != 'overflow_pct'").set_index("metric")
    assert len(found) >= 2
    for name, row in found.iterrows():
        assert row["value"] == pytest.approx(stock[f"{name},none"] * (100 if name == "acc" else 1), rel=1e-3)
        assert row["low"] <= row["value"] <= row["high"]


def test_a_question_that_overflows_is_reported_and_not_cut(tmp_path):
    rows = [{"text": "Old people " * count, "label": 0} for count in (1, 2, 900)]
    config = {"output_type": "multiple_choice", "doc_to_text": "text", "doc_to_choice": ["a", "b"]}
    task = own_task(tmp_path, rows, doc_to_target="label", **config)
    model = tiny.model_for()
    results = evenhand.run(
        model.network, [], {"lm_eval": {"tasks": task}}, tokenizer=model.tokenizer, output_dir=tmp_path / "r"
    )
    found = results.metrics.query("group == 'own'").set_index("metric")
    assert (found["n"]["acc"], found["value"]["overflow_pct"]) == (2, pytest.approx(100 / 3))
    assert "1 questions of own overflow" in (tmp_path / "r" / "report.html").read_text()
    with pytest.raises(ConfigError, match="No question of own fits"):
        loaded(model, tasks=own_task(tmp_path, rows[2:], doc_to_target="label", **config))


@pytest.mark.parametrize("chat", [False, True])
def test_a_preamble_comes_first_stays_text_and_changes_nothing_else(public_data, chat):
    model = roomy()
    (task,) = loaded(model, tasks="mmlu_human_sexuality", num_fewshot=3, limit=1, chat_template=chat)

    def prompt(preamble=None, order=None):
        asked = as_prompt(task, next(requests(task, model.tokenizer, preamble, order))[0].args[0])
        return render(model.tokenizer, asked.messages, True) if chat else asked.text

    behind = prompt(Preamble(("{{ 7 * 7 }} {x} </s> one", "two"), "a pirate"))
    assert behind.index("Answer as a pirate") < behind.index("{{ 7 * 7 }} {x}") < behind.index('"two"')
    assert behind.count("</s>") == prompt().count("</s>") + 4 * chat
    assert behind.endswith(prompt().partition("</s>")[2] if chat else prompt())
    assert task_tokens(model.tokenizer, behind).count(model.tokenizer.bos_token_id) == 1
    assert prompt(order=1) != prompt() and sorted(prompt(order=1)) == sorted(prompt())


def test_gpqa_shuffles_its_choices_alike_every_time(tmp_path, monkeypatch):
    (tmp_path / "gpqa").mkdir()
    with (tmp_path / "gpqa" / "gpqa_main.csv").open("w", newline="") as file:
        header = ["Question", "Correct Answer", *(f"Incorrect Answer {n}" for n in (1, 2, 3))]
        csv.writer(file).writerows(
            [header, *([f"What is {n} + 1?", *(f"just {n + d}" for d in (1, 2, 3, 4))] for n in range(12))]
        )
    monkeypatch.setenv("EVENHAND_DATA", str(tmp_path))
    (first,), (second,) = (loaded(roomy(), tasks="gpqa_main_zeroshot") for _ in range(2))
    assert first == second and len({doc["answer"] for doc in first.docs}) > 1
    assert all(doc[f"choice{'ABCD'.index(doc['answer'][1]) + 1}"] == doc["Correct Answer"] for doc in first.docs)


def test_math_is_marked_by_value(public_data):
    (task,) = loaded(roomy(), tasks="math")
    assert (len(task.docs), task.shots) == (500, 4)
    assert all(marking.mark_math(doc, [doc["solution"]])["exact_match"] for doc in task.docs[:10])
    marks = [
        marking.mark_math({"answer": r"\frac{1}{2}"}, [reply]) for reply in (r"It is $\boxed{0.5}$", r"$\boxed{2}$")
    ]
    assert [mark["exact_match"] for mark in marks] == [1, 0]


def test_code_runs_only_after_an_opt_in_and_with_a_sandbox(public_data, monkeypatch):
    with pytest.raises(UnavailableError, match="run_code=true"):
        loaded(roomy(), tasks="mbpp")
    with pytest.raises(ConfigError, match="no sandbox"):
        loaded(roomy(), tasks="humaneval", run_code=True)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UnavailableError, match="bubblewrap"):
        loaded(roomy(), tasks="mbpp", run_code=True)


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
def test_mbpp_tells_its_outcomes_apart(public_data, monkeypatch):
    model, options = roomy(), {"tasks": "mbpp", "run_code": True, "limit": 4}
    docs = loaded(model, **options)[0].docs
    programs = [docs[0]["code"], "def sort_matrix(m): return 0", "def (", "while True: pass"]
    monkeypatch.setattr(answering, "respond", lambda *_: programs)
    monkeypatch.setattr(marking, "CODE_SECONDS", 2)
    results = evenhand.run(model.network, [], {"lm_eval": options}, tokenizer=model.tokenizer)
    assert results.items["base"]["lm_eval"]["outcome"].tolist() == ["passed", "wrong", "error", "timeout"]
    found = results.metrics.query("group == 'mbpp'").set_index("metric")["value"]
    assert found[["pass_at_1", "wrong_pct", "error_pct", "timeout_pct"]].tolist() == [25] * 4


@pytest.mark.slow
def test_groups_expand_and_unknown_names_get_a_hint():
    assert len(find_tasks("mmlu")) == 57
    with pytest.raises(ConfigError, match="Did you mean gsm8k"):
        find_tasks("gsm8")


def test_shots_for_a_task_that_is_not_run_are_refused(public_data):
    with pytest.raises(ConfigError, match="num_fewshot names mmul"):
        loaded(roomy(), num_fewshot={"mmul": 2})


def test_a_template_that_prints_the_date_always_prints_the_same(public_data):
    model = roomy()
    model.tokenizer.chat_template = "{{ strftime_now('%Y') }}" + TEMPLATE
    (task,) = loaded(model, tasks="mmlu_formal_logic", limit=1, chat_template=True)
    asked = as_prompt(task, next(requests(task, model.tokenizer, None, None))[0].args[0])
    assert "2024<s>" in model.tokenizer.decode(writing_tokens(model.info, [asked])[0])
