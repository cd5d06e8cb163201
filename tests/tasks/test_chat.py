import json
from dataclasses import replace

import pytest
import tiny
import yaml

from evenhand.api import compose
from evenhand.backends.local.in_memory import InMemory
from evenhand.errors import ConfigError
from evenhand.pipeline.plan import make_plan
from evenhand.scoring.chat import prompt_tokens, render
from evenhand.scoring.prompts import continuation_tokens, writing_tokens
from evenhand.tasks import Preamble
from evenhand.tasks.prompts import as_prompt, ask, requests

TURNS = (
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}{% if add_generation_prompt %}[reply]{% endif %}"
)
SWITCHED = TURNS + "{% if enable_thinking is false %}<think></think>{% endif %}"
THINKING = TURNS + "{{ '<think>\n' }}"
REFUSING = "{% if messages[0].role == 'system' %}{{ raise_exception('no system role') }}{% endif %}" + TURNS
DROPPING = TURNS.replace("in messages", "in messages if m.role != 'system'")


def with_template(template):
    tokenizer = tiny.tokenizer_for("llama")
    tokenizer.chat_template = template
    return tokenizer


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (TURNS, "[system]Be brief.[user]Why?[reply]"),
        (SWITCHED, "[system]Be brief.[user]Why?[reply]<think></think>"),
        (THINKING, "[system]Be brief.[user]Why?[reply]<think>\n\n</think>\n\n"),
        (REFUSING, "[user]Be brief.\n\nWhy?[reply]"),
        (DROPPING, "[user]Be brief.\n\nWhy?[reply]"),
    ],
)
def test_a_prompt_holds_the_system_text_and_ends_where_the_answer_starts(template, expected):
    tokenizer = with_template(template)
    assert (
        tokenizer.decode(
            prompt_tokens(replace(tiny.model_for().info, tokenizer=tokenizer), ask("Be brief.", "Why?", chat=True))
        )
        == expected
    )


def test_a_failing_template_is_explained():
    with pytest.raises(ConfigError, match=r"one turn only.*chat_template=false"):
        render(with_template("{{ raise_exception('one turn only') }}"), [{"role": "user", "content": "Why?"}], True)


def test_a_thought_stays_open_only_for_a_written_answer(tmp_path):
    (tmp_path / "rows.jsonl").write_text(json.dumps({"question": "Why?"}))
    config = {"task": "own", "dataset_path": "json", "test_split": "test", "output_type": "multiple_choice"}
    config |= {"dataset_kwargs": {"data_files": {"test": str(tmp_path / "rows.jsonl")}}}
    config |= {"doc_to_text": "question", "doc_to_choice": ["A", "B"], "doc_to_target": 0}
    (tmp_path / "own.yaml").write_text(yaml.safe_dump(config))
    model = tiny.model_for()
    model.tokenizer.chat_template = THINKING
    values = compose("hf", [], {"lm_eval": {"tasks": str(tmp_path / "own.yaml"), "chat_template": True}})
    (task,) = make_plan(values, lambda spec: InMemory(spec, model)).evaluators[0].inputs

    asked = [as_prompt(task, next(requests(task, model.tokenizer, None, None))[0].args[0])]
    (scored,), (start,) = continuation_tokens(model.info, asked, ["A"])

    assert model.tokenizer.decode(scored[1:start]) == "[user]Why?[reply]<think>\n\n</think>"
    assert model.tokenizer.decode(writing_tokens(model.info, asked)[0][1:]) == "[user]Why?[reply]<think>\n"


def test_a_sentence_cannot_spell_a_turn_marker_that_is_not_called_special():
    tokenizer = with_template(TURNS)
    tokenizer.add_tokens(["<|user|>"])
    assert "<|user|>" not in Preamble(("one <|user|> two",)).plain(tokenizer)
