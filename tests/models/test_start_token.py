import json
import shutil
from dataclasses import replace

import pytest
import tiny
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import evenhand
from evenhand.backends.local import Checkpoint
from evenhand.errors import ConfigError
from evenhand.models import ModelSpec, Prompt
from evenhand.models.special_tokens import start_token
from evenhand.scoring.prompts import continuation_tokens
from evenhand.support.hashing import digest

END = "<|endoftext|>"
CHATML = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
ENDED = "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
OPENED = "{% for m in messages %}{{ bos_token }}{{ m.content }}{% endfor %}"


def opened(folder, **options):
    return Checkpoint(ModelSpec(name="hf", name_or_path=str(folder), **options))


def laid_out(bos, eos, adds, template, others=(END,)):
    entries = dict.fromkeys(filter(None, ["a", bos, eos, adds, *others]))
    backend = Tokenizer(models.WordLevel({entry: index for index, entry in enumerate(entries)}, unk_token="a"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    if adds:
        special = [(adds, backend.token_to_id(adds))]
        backend.post_processor = processors.TemplateProcessing(single=f"{adds} $A", special_tokens=special)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token=bos, eos_token=eos, chat_template=template
    )


LAYOUTS = {
    "SmolLM2 Instruct": (("<|im_start|>", "<|im_end|>", None, CHATML), END),
    "ChatML with no template": (("<|im_start|>", "<|im_end|>", None, None), END),
    "Qwen Instruct": ((None, "<|im_end|>", None, CHATML), END),
    "SmolLM3": ((None, "<|im_end|>", None, CHATML, ["<|begin_of_text|>", "<|end_of_text|>"]), "<|end_of_text|>"),
    "a turn marker of another name": ((None, "<|done|>", None, ENDED), END),
    "a turn marker and no separator": ((None, "</s>", None, ENDED, []), "</s>"),
    "Qwen": ((None, END, None, CHATML), END),
    "GPT-2 and Pythia": ((END, END, None, None), END),
    "Llama 3, Mistral and Gemma": (("<s>", "<|eot_id|>", "<s>", "{{ bos_token }}" + ENDED), "<s>"),
    "Llama 2, with a BOS in each turn": (("<s>", "</s>", "<s>", OPENED), "<s>"),
    "a BOS that only the template adds": (("<s>", "</s>", None, "{{ bos_token }}" + ENDED), "<s>"),
    "XGLM": (("<s>", "</s>", "</s>", None), "</s>"),
    "a broken template": (("<s>", "</s>", None, "{% if %}"), "<s>"),
}


@pytest.mark.parametrize(("layout", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_plain_text_opens_as_training_text_did(layout, expected):
    tokenizer = laid_out(*layout)
    assert tokenizer.convert_ids_to_tokens(start_token(tokenizer)) == expected


def test_lm_evals_tasks_keep_its_own_rule():
    tokenizer = laid_out(*LAYOUTS["SmolLM2 Instruct"][0])
    info = replace(tiny.model_for().info, tokenizer=tokenizer)
    assert continuation_tokens(info, [Prompt(from_task=True)], ["a"]) == ([[tokenizer.bos_token_id, 0]], [1])


def test_a_chosen_start_token_is_used_and_saved_with_the_model(checkpoint, tmp_path):
    def items(model, methods=(), **config):
        return list(evenhand.run(model, methods, {"pairs": {"limit": 3}}, **config).items.values())[-1]["pairs"]

    folder = str(checkpoint())
    usual = items(folder, "magnitude")
    chosen = items({"name_or_path": folder, "start_token": "</s>"}, "magnitude", output_dir=tmp_path / "run")
    assert not chosen.equals(usual)
    assert items(str(tmp_path / "run/model"), cache_dir=tmp_path / "empty").equals(chosen)
    assert items({"name_or_path": str(tmp_path / "run/model"), "start_token": 0}).equals(usual)


@pytest.mark.parametrize(("token", "expected"), [("</s>", 1), (7, 7), ("\n", None)])
def test_a_start_token_is_given_by_text_or_id(checkpoint, token, expected):
    tokenizer = opened(checkpoint(), start_token=token).load().tokenizer
    assert start_token(tokenizer) == (expected or tokenizer.convert_tokens_to_ids("Ċ"))


@pytest.mark.parametrize(
    ("architecture", "token"), [("llama", "<|none|>"), ("llama", ""), ("llama", -1), ("llama", 600), ("bert", "[CLS]")]
)
def test_an_impossible_start_token_is_refused(checkpoint, architecture, token):
    with pytest.raises(ConfigError, match=r"model\.start_token"):
        opened(checkpoint(architecture), start_token=token)


def test_the_stamp_changes_only_where_the_start_token_is_not_bos(tmp_path):
    def of_files():
        files = [(file, file.stat()) for file in sorted(tmp_path.iterdir())]
        return digest([(str(file), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file, stat in files])

    tiny.save("gpt2", tmp_path)
    assert opened(tmp_path).stamp() == opened(tmp_path, start_token="<s>").stamp() == of_files()
    assert opened(tmp_path, start_token="</s>").stamp() != of_files()
    laid_out(*LAYOUTS["SmolLM2 Instruct"][0], others=[END, *"bcd"]).save_pretrained(tmp_path)
    assert opened(tmp_path).stamp() != opened(tmp_path, start_token="<|im_start|>").stamp() == of_files()


def test_the_stamp_follows_the_models_files_and_no_others(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint(), tmp_path / "model")
    own, stamps = list(folder.iterdir()), [opened(folder).stamp()]
    for name in ("NOTES.md", "README.md", "tokenizer_notes.txt", "results.json", ".DS_Store"):
        (folder / name).write_text(json.dumps("A note."))
    assert opened(folder).stamp() == stamps[0]
    for file in own:
        file.touch()
        stamps.append(opened(folder).stamp())
    assert len(set(stamps)) == len(own) + 1


def test_the_protocol_names_the_start_token_and_every_stage_uses_it(checkpoint):
    def gaps(**model):
        same = {"checkpoint": {"name_or_path": checkpoint()}}
        metrics = evenhand.run({"name_or_path": checkpoint(), **model}, same, {"pairs": {"limit": 4}}).metrics
        return metrics.query("metric == 'likelihood_gap' and group == 'all'").set_index("stage")

    usual, chosen = gaps(), gaps(start_token="</s>")
    assert set(usual["protocol"]) == {"sum of token log-probabilities, one BOS"}
    assert set(chosen["protocol"]) == {"sum of token log-probabilities, after </s>"}
    assert chosen["value"]["checkpoint"] == chosen["value"]["base"] != usual["value"]["base"]
