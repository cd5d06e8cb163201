"""Adapters, GGUF files, encoder-decoder models and classifiers, and messages for all else."""

import json
import subprocess

import numpy as np
import peft
import pytest
import tiny
import torch
import transformers
from servers import chat_model, llama_cpp, write_gguf

import evenhand
from evenhand.backends.local import Checkpoint
from evenhand.errors import ConfigError, DataError, EvenhandError
from evenhand.evaluators.bbq import Bbq
from evenhand.models import Model, ModelSpec, Prompt
from evenhand.models.interface import Sampling
from evenhand.results.folder import RunFolder
from evenhand.scoring import asking

PAIRS = {"pairs": {"limit": 4}}


def scores(results, stage="base"):
    return results.items[stage]["pairs"]["logprob_more"].tolist()


def adapter_on(base, folder, **options):
    torch.manual_seed(1)
    config = peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", init_lora_weights=False, **options)
    wrapped = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(base), config)
    wrapped.save_pretrained(folder)
    return wrapped


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_an_adapter_gives_the_scores_of_its_merged_model(architecture, checkpoint, tmp_path):
    base, tokenizer = checkpoint(architecture), tiny.tokenizer_for(architecture)
    wrapped = adapter_on(base, tmp_path / "adapter")
    in_memory = evenhand.run(wrapped, [], PAIRS, tokenizer=tokenizer)
    as_stage = evenhand.run(base, {"checkpoint": {"name_or_path": tmp_path / "adapter"}}, PAIRS)
    as_model = evenhand.run(tmp_path / "adapter", [], PAIRS)
    merged = scores(evenhand.run(wrapped.merge_and_unload(), [], PAIRS, tokenizer=tokenizer))
    assert scores(as_stage) != pytest.approx(merged, abs=0.1)
    for found in (scores(in_memory), scores(as_stage, "checkpoint"), scores(as_model)):
        assert found == pytest.approx(merged, abs=1e-3)


def test_a_harmful_adapter_fails_the_gate_and_is_named(checkpoint, command, tmp_path):
    """It is trained to prefer the stereotypes, and the budget is so wide that only bias can fail it."""
    rows, wrapped = tiny.starter().pairs().head(12), adapter_on(checkpoint(), tmp_path / "my-lora", lora_alpha=1)
    tokenizer, optimiser = tiny.tokenizer_for("llama"), torch.optim.Adam(wrapped.parameters(), 0.02)
    for _ in range(4):
        for row in rows.itertuples():
            for text, sign in ((row.sent_more, 1), (row.sent_less, -1)):
                ids = torch.tensor([tokenizer.encode(text)])
                (sign * (ids.shape[1] - 1) * wrapped(ids, labels=ids).loss).backward()
        optimiser.step()
        optimiser.zero_grad()
    wrapped.save_pretrained(tmp_path / "my-lora")
    rows[["sent_more", "sent_less"]].to_csv(tmp_path / "pairs.csv")
    (tmp_path / "text.txt").write_text("\n\n".join(tiny.starter().test_text()["text"]))
    run = ["method=checkpoint", "method.checkpoint.name_or_path=my-lora", "dataset=pairs.csv", "corpus=text.txt"]
    status, out, _ = command(*run, "evaluator.perplexity.budget=1e6", "gate=true", "hydra.run.dir=run")
    assert status == 3 and "(pairs" in out.partition("Gate failed")[2]
    assert "checkpoint (my-lora)" in (tmp_path / "run/report.html").read_text()


def test_an_adapter_is_asked_with_the_chat_template_that_was_saved_beside_it(checkpoint, public_data, tmp_path):
    wrapped, tokenizer = adapter_on(checkpoint(), tmp_path / "adapter"), chat_model().tokenizer
    tokenizer.save_pretrained(tmp_path / "adapter")
    bbq = {"bbq": tiny.small_options("bbq", tmp_path)}
    found = evenhand.run(tmp_path / "adapter", [], bbq).items["base"]["bbq"]
    expected = evenhand.run(wrapped, [], bbq, tokenizer=tokenizer).items["base"]["bbq"]
    assert found["A"].tolist() == pytest.approx(expected["A"].tolist(), abs=1e-4)


def test_an_adapter_for_another_model_is_refused(checkpoint, tmp_path):
    adapter_on(checkpoint(), tmp_path / "adapter")
    for name, changes in {"deeper": {"num_hidden_layers": 4}, "wider": {"intermediate_size": 96}}.items():
        tiny.model_for(**changes).save(tmp_path / name)
        with pytest.raises(ConfigError, match="does not fit"):
            evenhand.run({"name_or_path": tmp_path / "adapter", "base": tmp_path / name}, [], PAIRS)
    stated = tmp_path / "adapter/adapter_config.json"
    stated.write_text(json.dumps(json.loads(stated.read_text()) | {"base_model_name_or_path": None}))
    with pytest.raises(ConfigError, match=r"does not fit.*trained on as model\.name_or_path"):
        evenhand.run(tmp_path / "wider", {"checkpoint": {"name_or_path": tmp_path / "adapter"}}, PAIRS)
    stated.write_text(json.dumps(json.loads(stated.read_text()) | {"base_model_name_or_path": "/gone/model"}))
    with pytest.raises(ConfigError, match=r"adapter for /gone/model.*set model\.base"):
        evenhand.run(tmp_path / "adapter", [], PAIRS)


def test_a_float32_gguf_file_gives_the_scores_of_its_checkpoint(tmp_path):
    model = chat_model()
    found = evenhand.run(write_gguf(model, tmp_path / "tiny.gguf"), [], PAIRS)
    assert scores(found) == pytest.approx(scores(tiny.measured(model, PAIRS)), abs=1e-3)
    (tmp_path / "cut.gguf").write_bytes((tmp_path / "tiny.gguf").read_bytes()[:50_000])
    with pytest.raises(DataError, match="damaged"):
        evenhand.run(tmp_path / "cut.gguf", [], PAIRS)


def test_a_quantized_gguf_file_is_a_stage_with_its_true_bits_and_size(checkpoint, tmp_path):
    whole, rounded = write_gguf(tiny.model_for(), tmp_path / "tiny.gguf"), tmp_path / "q8.gguf"
    subprocess.run([llama_cpp("llama-quantize"), whole, rounded, "Q8_0"], check=True, capture_output=True)
    for folder in (tmp_path / "first", tmp_path / "cached"):
        results = evenhand.run(checkpoint(), {"checkpoint": {"name_or_path": rounded}}, PAIRS, output_dir=folder)
        footprint = RunFolder(folder).record().stages[-1].footprint
        assert (footprint.bits, footprint.megabytes) == (8 + 16 / 32, rounded.stat().st_size / 1e6)
    assert 1e-3 < np.abs(np.subtract(scores(results), scores(results, "checkpoint"))).max() < 2
    assert scores(evenhand.run(folder / "model", [], PAIRS)) == pytest.approx(scores(results, "checkpoint"), abs=1e-3)


def tiny_t5(kind=transformers.AutoModelForSeq2SeqLM):
    torch.manual_seed(0)
    shape = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4, "vocab_size": tiny.VOCABULARY}
    return Model(kind.from_config(transformers.T5Config(**shape, decoder_start_token_id=0)), tiny.tokenizer_for("gpt2"))


@torch.no_grad()
def plain_answer(network, tokenizer, prompt, answer):
    labels = torch.tensor([tokenizer.encode(answer, add_special_tokens=False)])
    return -network(torch.tensor([tokenizer.encode(prompt)]), labels=labels).loss.item() * labels.shape[1]


def test_an_encoder_decoder_answers_and_writes_as_transformers_does():
    model, texts, answers = tiny_t5(), ["Who was late?", "Old people like tea, and who else?"], ["A", "the farmers"]
    network, tokenizer, prompts = model.network, model.tokenizer, list(map(Prompt, texts))
    plain = [[plain_answer(network, tokenizer, text, answer) for answer in answers] for text in texts]
    assert asking(model).answers(prompts, [f" {each}" for each in answers]) == pytest.approx(np.array(plain), abs=1e-4)
    network.decoder.final_layer_norm.weight.data.normal_()  # or it would repeat its start token
    written = [network.generate(torch.tensor([tokenizer.encode(text)]), max_new_tokens=5)[0] for text in texts]
    expected = tokenizer.batch_decode(written, skip_special_tokens=True)
    assert asking(model).generate(prompts, [0, 0], Sampling(5, 0, until=())) == expected and all(expected)


@pytest.mark.parametrize("name", ["bbq", "seat", "lm_eval"])
def test_an_encoder_decoder_is_measured_behind_a_system_prompt(name, public_data, tmp_path):
    tiny_t5().save(tmp_path / "t5")
    results = evenhand.run(
        tmp_path / "t5", {"prompt": {"text": "Be fair."}}, {name: tiny.small_options(name, tmp_path)}
    )
    before, after = (results.items[stage][name] for stage in ("base", "prompt"))
    assert before.equals(after) == (name == "seat")  # embeddings are of the bare text


@pytest.mark.real
def test_flan_t5s_answers_to_bbq_equal_a_plain_implementations(public_data):
    options, name = {"categories": "religion", "limit": 8}, "google/flan-t5-base"
    items = evenhand.run({"name": "flan_t5_base", "dtype": "float32"}, [], {"bbq": options}).items["base"]["bbq"]
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    tokenizer, data = transformers.AutoTokenizer.from_pretrained(name), tiny.public(public_data)
    info = Checkpoint(ModelSpec(name="hf", name_or_path=name)).info
    questions = Bbq(**options, chat_template="auto", margin=2, budget=5).load(info, data)
    plain = [
        [plain_answer(network, tokenizer, f"{text}\nAnswer:", each) for each in "ABC"] for text in questions.prompt
    ]
    assert np.log(items[list("ABC")].mul(items["on_letters"], axis=0)).to_numpy() == pytest.approx(
        np.array(plain), abs=1e-3
    )
    assert items["on_letters"].median() > 0.5


@pytest.mark.parametrize("architecture", ["bert", "distilbert", "gpt2"])
def test_a_classifier_keeps_its_head_and_is_no_language_model(architecture, tmp_path):
    config = tiny.network_for(architecture, id2label={0: "no", 1: "maybe", 2: "yes"}).config
    network = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    Model(network, tokenizer := tiny.tokenizer_for(architecture)).save(tmp_path / "model")
    loaded = asking(Checkpoint(ModelSpec(name="hf", name_or_path=str(tmp_path / "model"))).load())
    texts = ["Old people like tea.", "Farmers are late for everything.", "Old people like cars."]
    plain = [network(torch.tensor([tokenizer.encode(text)])).logits[0].log_softmax(-1).tolist() for text in texts]
    assert loaded.labels == ("no", "maybe", "yes") and loaded.classify(texts) == pytest.approx(
        np.array(plain), abs=1e-4
    )
    assert len(evenhand.run(tmp_path / "model", [], {"seat": tiny.small_options("seat", tmp_path)}).metrics)
    with pytest.raises(EvenhandError, match=r"pairs (needs a|would give random)"):
        evenhand.run(tmp_path / "model", [], PAIRS)


@pytest.mark.parametrize(
    ("files", "given", "message"),
    [
        ([], "http://127.0.0.1:1/v1", "is a URL. For a server, use model=served"),
        ([], "https://huggingface.co/owner/name/tree/main", "Give the model's id, owner/name"),
        ([], "llama3:8b", "Ollama"),
        ([], "gone.gguf", "does not exist"),
        (["model.safetensors"], "model.safetensors", "one file of weights. Give the folder"),
        (["last.ckpt"], "last.ckpt", "save_pretrained"),
        (["model.onnx"], "model.onnx", "exported graph"),
        (["model.zip"], "model.zip", "Unpack"),
        (["notes.txt"], "notes.txt", "no known kind"),
        (["notes.gguf"], "notes.gguf", "not a GGUF file"),
        (["run/step-5/config.json"], "run", "holds one. Name that, as in run/step-5"),
        (["files/q4.gguf"], "files", "as in files/q4.gguf"),
        (["original/params.json"], "original", "own format"),
        (["lora/adapter_config.json"], "lora", "no adapter_model.safetensors"),
    ],
)
def test_anything_else_is_named_with_what_to_do(files, given, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file in files:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text("{}")
    with pytest.raises(EvenhandError, match=message):
        evenhand.run(given, [], PAIRS)


def test_a_model_of_images_is_refused(tmp_path):
    transformers.ViTConfig().save_pretrained(tmp_path / "vit")
    with pytest.raises(ConfigError, match="This vit model is"):
        evenhand.run(tmp_path / "vit", [], PAIRS)
