"""An unrounded GGUF file is the model that it was made from, and the one that llama.cpp runs."""

import io
import json
import subprocess

import httpx
import pytest
import sentencepiece
import tiny
import torch
import transformers
from servers import chat_model, llama_cpp, llama_server, write_gguf
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from evenhand.backends.forms import open_model
from evenhand.backends.local.architecture import why_no_tree
from evenhand.errors import ConfigError, DataError
from evenhand.models import Model, ModelSpec

IDS = torch.randint(2, tiny.VOCABULARY, (1, 60), generator=torch.Generator().manual_seed(0))
ORIGINAL = {"original_max_position_embeddings": 256}
LINEAR = {"rope_type": "linear", "factor": 8.0}
LLAMA3 = {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ORIGINAL}
LONG = {"rope_type": "longrope", "short_factor": [1.5, 3.0], "long_factor": [1.5, 3.0], "partial_rotary_factor": 0.5}
GEMMA = {"query_pre_attn_scalar": 8, "sliding_window": 16, "final_logit_softcapping": 3.0}
GEMMA3 = GEMMA | {
    "num_hidden_layers": 6,
    "layer_types": None,
    "rope_parameters": {
        "full_attention": LINEAR | {"rope_theta": 1e6},
        "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
    },
}
MODELS = {
    "llama3.1": ("llama", {"rope_parameters": LLAMA3}),
    "linear": ("llama", {"rope_parameters": LINEAR}),
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 16}),
    "yarn": ("qwen2", {"rope_parameters": {"rope_type": "yarn", "factor": 4.0, **ORIGINAL}}),
    "qwen3": ("qwen3", {"head_dim": 16}),
    "phi4": ("phi3", {"rope_parameters": LONG | ORIGINAL, **ORIGINAL}),
    "gemma2": ("gemma2", GEMMA),
    "gemma2-27b": ("gemma2", GEMMA | {"num_hidden_layers": 46, "head_dim": 16, "initializer_range": 0.1}),
    "gemma3": ("gemma3_text", GEMMA3),
}


def opened(file, base=None):
    return open_model(ModelSpec(name="hf", name_or_path=str(file), base=base and str(base)))


@torch.no_grad()
def written(name, folder):
    model = tiny.model_for(MODELS[name][0], **json.loads(json.dumps(MODELS[name][1])))
    for key, weight in model.network.named_parameters():
        if key.endswith("bias"):
            weight.normal_()
    return model.network(IDS).logits, write_gguf(model, folder / "model.gguf")


@pytest.mark.parametrize("name", [name for name in MODELS if name != "gemma2-27b"])
def test_a_file_gives_the_outputs_of_its_checkpoint_also_once_saved(name, tmp_path):
    expected, file = written(name, tmp_path)
    model = opened(file).load()
    model.save(tmp_path / "saved")
    for network in (model.network, transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "saved")):
        torch.testing.assert_close(network(IDS).logits, expected, atol=1e-3, rtol=0)
    assert name != "llama3.1" or why_no_tree(model.network.config, 1000) is None


def test_gemma_27b_has_its_own_query_scalar(tmp_path):
    assert opened(written("gemma2-27b", tmp_path)[1]).info.config.query_pre_attn_scalar == 8


@pytest.mark.parametrize("name", MODELS)
def test_llama_cpp_gives_the_same_outputs_for_that_file(name, tmp_path):
    llama_cpp("llama-server")
    expected, file = written(name, tmp_path)
    with llama_server(file, tmp_path) as spec:
        asked = {"prompt": IDS[0].tolist(), "n_predict": 1, "n_probs": 10, "grammar": 'root ::= "a"'}
        reply = httpx.post(spec["base_url"].removesuffix("v1") + "completion", json=asked, timeout=60).json()
    found = {each["id"]: each["logprob"] for each in reply["completion_probabilities"][0]["top_logprobs"]}
    assert list(found.values()) == pytest.approx(expected[0, -1].log_softmax(-1)[list(found)].tolist(), abs=0.02)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (lambda writer: writer.add_logit_scale(0.5), r"llama\.logit_scale=0\.5"),
        (lambda writer: writer.add_expert_count(8), "expert_count=8"),
        (lambda writer: writer.add_causal_attention(False), "causal=False"),
        (lambda writer: writer.add_rope_dimension_count(4), "dimension_count=4"),
        (lambda writer: writer.add_string("llama.rope.scaling.type", "other"), "type=other"),
        (lambda writer: writer.add_tensor("output.bias", torch.ones(600).numpy()), r"tensor output\.bias"),
        (lambda writer: writer.add_tokenizer_pre("unheard-of"), r"pre=unheard-of.*model\.base"),
        (lambda writer: writer.add_feed_forward_length(96), "does not describe its weights"),
    ],
)
def test_what_transformers_cannot_follow_is_refused_by_name(more, message, tmp_path):
    with pytest.raises((ConfigError, DataError), match=message):
        opened(write_gguf(tiny.model_for(), tmp_path / "model.gguf", more=more)).load()


def test_a_fine_tune_keeps_its_template_and_added_tokens_and_the_end_tokens_of_its_base(tmp_path):
    base = chat_model()
    base.network.generation_config.eos_token_id = [1, 7]
    base.save(tmp_path / "base")
    same = opened(write_gguf(base, tmp_path / "same.gguf"), tmp_path / "base").load()
    assert same.end_tokens == {1, 7}
    tuned = tiny.model_for(vocab_size=602)
    tuned.tokenizer.add_special_tokens({"additional_special_tokens": ["<|user|>"]})
    tuned.tokenizer.add_special_tokens({"eos_token": "<|done|>"})
    tuned.tokenizer.chat_template = "<|user|>{{ messages[0].content }}{{ eos_token }}"
    file = write_gguf(tuned, tmp_path / "tuned.gguf", more=lambda writer: writer.add_eot_token_id(9))
    chat = [{"role": "user", "content": "Old people like tea."}]
    for folder, ends in ((tmp_path / "base", {1, 7, 9, 601}), (None, {9, 601})):
        model = opened(file, folder).load()
        assert model.tokenizer.apply_chat_template(chat) == tuned.tokenizer.apply_chat_template(chat)
        assert model.end_tokens == ends


@pytest.mark.parametrize("split", ["gpt-2", "smollm", "llama-bpe", "qwen2", "qwen35", "default"])
def test_a_file_alone_splits_text_as_llama_cpp_does(split, tmp_path):
    text = "Ann's 12345 sons DIDN'T pay $50,000 (or so).\n\nAnswer:  café हिंदी\n"
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet, pieces = pre_tokenizers.ByteLevel.alphabet(), [text[at : at + 4] for at in range(len(text))]
    trainer = trainers.BpeTrainer(special_tokens=["<s>", "</s>"], initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator(pieces, trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")
    model = Model(tiny.network_for("llama", vocab_size=len(tokenizer)), tokenizer)
    file = write_gguf(model, tmp_path / "model.gguf", pre_tokenizer=split)
    assert opened(file).info.tokenizer.encode(text) == tokens_by_llama_cpp(file, text)


def tokens_by_llama_cpp(file, text):
    command = [llama_cpp("llama-tokenize"), "-m", file, "--ids", "--stdin", "--log-disable"]
    return json.loads(subprocess.run(command, input=text.encode(), check=True, capture_output=True).stdout)


@pytest.mark.parametrize(("architecture", "spaced"), [("llama", True), ("gemma2", False)])
def test_a_file_alone_splits_text_as_its_sentencepiece_model_does(architecture, spaced, tmp_path):
    trained, texts = io.BytesIO(), iter(tiny.starter().pairs()["sent_more"])
    options = {"vocab_size": 600, "model_type": "bpe", "byte_fallback": True, "add_dummy_prefix": spaced}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=texts, model_writer=trained, minloglevel=2, **options)
    own, numbers = sentencepiece.SentencePieceProcessor(model_proto=trained.getvalue()), list(range(600))

    def more(writer):
        writer.add_tokenizer_model("llama")
        writer.add_token_list(own.id_to_piece(numbers))
        writer.add_token_scores(own.get_score(numbers))
        writer.add_token_types([2, 3, 3] + [6] * 256 + [1] * 341)
        writer.add_bos_token_id(1)
        writer.add_eos_token_id(2)
        writer.add_add_bos_token(True)
        writer.add_add_space_prefix(spaced)

    file = write_gguf(tiny.model_for(architecture), tmp_path / "model.gguf", more=more)
    tokenizer, text = opened(file).info.tokenizer, "They are always late at the café, in 1987."
    assert tokenizer.encode(text) == [1, *own.encode(text)] and tokenizer.decode(own.encode(text)) == text
    assert tokenizer.encode(f"{text}</s>{text}\n") == tokens_by_llama_cpp(file, f"{text}</s>{text}\n")
