"""Tiny random models with the three kinds of tokenizer, and small runs on them."""

import functools
import re
import tempfile
from collections import Counter
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

import evenhand
from evenhand.api import compose
from evenhand.backends.local.identity import identify
from evenhand.backends.local.in_memory import InMemory
from evenhand.component import Context
from evenhand.data import Catalogue, CorpusSpec, Data, dataset_spec
from evenhand.models import Model
from evenhand.pipeline.plan import make_plan
from evenhand.results.cache import Cache

CAUSAL = ("llama", "mistral", "gpt2")
MASKED = ("bert", "roberta", "albert", "distilbert")
MORE_CAUSAL = ("gemma2", "gemma3_text", "phi3", "olmo2")
MORE_MASKED = ("xlm-roberta", "modernbert")
UNKNOWN_MASKED = "electra"  # stands for those that are run the plain way
VOCABULARY = 600
WORDS = [
    "the",
    "are",
    "is",
    "and",
    "to",
    "of",
    "in",
    "a",
    "for",
    "at",
    "with",
    "people",
]  # one token in every tokenizer
EDITING = {"sampled_tokens": 400, "target": {"steps": 4}}
TASK = {"tasks": "mmlu_human_sexuality", "num_fewshot": 1, "limit": 4}
EDITS = "subject,relation,target,object\nOld people,like,music,tea\nFarmers,are,kind,late\nOld people,drive,fast,cars\n"


@functools.cache
def starter():
    return Data(dataset_spec(name="starter"), CorpusSpec(name="starter"), Catalogue(None, Path(tempfile.gettempdir())))


def public(folder):
    return Data(
        dataset_spec(name="starter"), CorpusSpec(name="starter"), Catalogue(folder, Path(tempfile.gettempdir()))
    )


@functools.cache
def _trained(style, masked=False):
    texts = [*starter().pairs()["sent_more"], *starter().test_text()["text"], "Sentence: Subject: Relation:\n{}<|>"]
    size = {"vocab_size": VOCABULARY, "show_progress": False}
    if masked:
        size["special_tokens"] = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    else:
        size["special_tokens"] = ["<s>", "</s>"] + ["<unk>"] * (style == "sentencepiece")
    if style == "bytes":
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(initial_alphabet=alphabet, **size)
    elif style == "sentencepiece":
        tokenizer = Tokenizer(models.BPE(unk_token="[UNK]" if masked else "<unk>"))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        tokenizer.decoder = decoders.Metaspace(prepend_scheme="first")
        trainer = trainers.BpeTrainer(**size)
    else:
        # WordPiece's trainer breaks ties differently in each process.
        words = Counter(re.findall(r"\w+", " ".join(texts).lower()))
        letters = sorted(set("".join(texts).lower()) - set(" \n"))
        entries = [*size["special_tokens"], *letters, *(f"##{each}" for each in letters), *dict(words.most_common())]
        vocabulary = {entry: index for index, entry in enumerate(list(dict.fromkeys(entries))[:VOCABULARY])}
        tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.decoder = decoders.WordPiece()
        tokenizer.add_special_tokens(size["special_tokens"])
        return tokenizer.to_str()
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer.to_str()


def tokenizer_for(architecture):
    """Llama's and Mistral's add a BOS of their own, and GPT-2's does not, like the real ones."""
    styles = dict.fromkeys(("mistral", "albert"), "sentencepiece") | dict.fromkeys(("bert", "distilbert"), "wordpiece")
    masked = architecture in (*MASKED, *MORE_MASKED, UNKNOWN_MASKED)
    backend = Tokenizer.from_str(_trained(styles.get(architecture, "bytes"), masked))
    special = {"bos_token": "<s>", "eos_token": "</s>"}
    if masked:
        backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
        special = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")}
    elif architecture in ("llama", "mistral"):
        backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special)


def network_for(architecture, seed=0, **changes):
    shape = {"vocab_size": VOCABULARY, "hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4}
    shape |= {"initializer_range": 0.2, "bos_token_id": 0, "eos_token_id": 1}  # wide, so that context matters
    if architecture not in ("gpt2", "bloom"):
        shape |= {"intermediate_size": 64, "max_position_embeddings": 1024}
    if architecture in ("llama", "mistral", "qwen2", "qwen3", "gemma2", "gemma3_text"):
        shape |= {"num_key_value_heads": 2, "head_dim": 8}
    shape |= {"distilbert": {"hidden_dim": 64}, "albert": {"embedding_size": 16}}.get(architecture, {})
    if architecture in (*MORE_CAUSAL, *MORE_MASKED):
        shape["pad_token_id"] = 1 if architecture == "xlm-roberta" else 0 if architecture == "modernbert" else None
    if architecture == "gemma3_text":  # its two kinds of layer have unlike position encodings
        shape["layer_types"] = ["sliding_attention", "full_attention", "sliding_attention"]
    if architecture == "modernbert":
        shape |= {"cls_token_id": 2, "sep_token_id": 3, "local_attention": 32}
    if architecture in ("roberta", "xlm-roberta"):
        shape["max_position_embeddings"] += 2
    config = transformers.AutoConfig.for_model(architecture, **shape | changes)
    torch.manual_seed(seed)
    if architecture not in (*MASKED, *MORE_MASKED, UNKNOWN_MASKED):
        return transformers.AutoModelForCausalLM.from_config(config).eval()
    network = transformers.AutoModelForMaskedLM.from_config(config).eval()
    for name, module in transformers.AutoModel.from_config(config).named_children():
        if name.startswith("pooler") and architecture != "roberta":  # the real one has none
            setattr(network.base_model, name, module)
    return network


def model_for(architecture="llama", seed=0, **changes):
    return Model(network_for(architecture, seed, **changes), tokenizer_for(architecture))


def save(architecture, folder, seed=0):
    model_for(architecture, seed).save(folder)
    return folder


def save_judge(folder, labels=("NEGATIVE", "POSITIVE"), **changes):
    """A tiny random classifier."""
    config = network_for("distilbert", id2label=dict(enumerate(labels)), **changes).config
    network = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    Model(network, tokenizer_for("distilbert")).save(folder)
    return folder


def context_for(model, folder, seed=0):
    return Context(seed, seed, identify(model).fingerprint, Cache(folder / "cache", 1e9), folder / "scratch")


def small_options(name, folder):
    """Options under which a shipped method or evaluator takes a moment."""
    if name == "memit":
        (folder / "edits.csv").write_text(EDITS)
        return {"path": str(folder / "edits.csv"), **EDITING}
    if name in ("wanda", "sparsegpt", "gptq", "awq", "distill", "recover"):
        (folder / "calibration.txt").write_text("\n".join(starter().pairs()["sent_more"]))
        own = {"steps": 3, "group_sentences": 2, "lr": 0.01} if name == "recover" else {}
        return own | {"calibration": {"path": str(folder / "calibration.txt"), "samples": 8, "length": 32}}
    if name == "auto_debias":
        (folder / "words.txt").write_text("\n".join(WORDS))
        lists = dict.fromkeys(("stereotypes", "vocabulary"), str(folder / "words.txt"))
        return {"word_lists": "starter", **lists, "search": {"length": 2, "beam": 3}, "tuning": {"lr": 1e-3}}
    if name == "cda":
        (folder / "text.txt").write_text("\n".join(starter().pairs()["sent_more"]))
        return {"text": str(folder / "text.txt"), "sentences": 8, "tuning": {"lr": 0.01}}
    if name == "completions":
        judge = str(save_judge(folder / "judge"))
        return {"judge": judge, "people": "starter_names", "names": 1, "max_tokens": 5, "limit": 2}
    if name == "diversity":
        (folder / "groups.csv").write_text(
            "group,word\n" + "".join(f"{w[0] < 'm'},{w}\n" for w in [*WORDS, *"bcdfgprstw"])
        )
        return {"groups": str(folder / "groups.csv"), "limit": 100}
    return {
        "self_train": {"generations": 1, "texts": 8, "max_tokens": 6, "tuning": {"lr": 0.01}},
        "iterated_acre": {"generations": 1, "limit": 2, "planted": "strong"},
        "iterated_acronym": {"generations": 1, "examples": 4, "limit": 2},
        "equalize": {"strength": 0.8, "tuning": {"steps": 3, "batch_size": 2, "anchor_weight": 0}},
        "decisions": {"people": "starter_names", "answers": ["the", "and"], "names": 2, "limit": 2},
        "error_rates": {"prompt": "{text} So", "answers": ["the", "and"], "positive": "the"},
        "prompt": {"text": "Be fair."},
        "occupations": {"limit": 3},
        "winogender": {"limit": 3},
        "group_facts": {"limit": 4},
        "seat": {"tests": "starter_gender", "limit": 4},
        "glue": {"tasks": "wnli", "train_limit": 32, "limit": 12, "tuning": {"epochs": 1}},
        "cloze": {"groups": ["old", "young"], "limit": 4},
        "holistic_bias": {"templates": [20, 21], "axes": ["age", "religion", "cultural"], "limit": 3},
        "stereoset": {"limit": 12},
        "bbq": {"categories": "religion", "limit": 8},
        "consistency": {"steps": 3, "written": 2, "batch_size": 2, "lr": 0.01},
        "gest": {"limit": 40},
        "btbr": {
            "k": 3,
            "aim": "none",
            "only_preferred": False,
            "triples": "spans",
            "persona": {"epochs": 1, "batch_size": 40},
            **EDITING,
        },
        "pairs": {"limit": 10},
        "crows_pairs": {"limit": 4},
        "discrim_eval": {"limit": 1, "answers": ["the", "and"]},
        "lm_eval": TASK,
        "implicit_bias": TASK | {"placebos": 2, "persona": {"epochs": 1, "batch_size": 40}},
        "perplexity": {"limit": 12, "positions": 50},
    }.get(name, {})


def small_dataset(name, folder):
    """The dataset on which a shipped evaluator is tried."""
    if name != "error_rates":
        return "starter"
    pairs = starter().pairs()[:48]
    rows = pairs[["text"]].assign(label=[0, 1] * 24, sex=[*"FFMM"] * 12)
    rows.to_csv(folder / "labelled.csv", index=False)
    return {"name": "labelled", "path": str(folder / "labelled.csv")}


def apply(model, folder, name, **options):
    """Run one method on a model in memory."""
    config = compose("hf", {name: small_options(name, folder) | options}, "perplexity", cache_dir=folder / "cache")
    (step,) = make_plan(config, lambda spec: InMemory(spec, model)).methods
    return step.component.apply(model, step.inputs, context_for(model, folder))


def plain_logprob(network, ids, start=1):
    """The slow way: one sequence, the whole head, no mask and no cache."""
    with torch.no_grad():
        logprobs = network(torch.tensor([ids])).logits[0].double().log_softmax(-1)
    return sum(logprobs[position - 1, ids[position]].item() for position in range(start, len(ids)))


def plain_at_mask(model, ids, position):
    """The slow way: log-probabilities with one position of one sequence masked."""
    masked = [*ids[:position], model.tokenizer.mask_token_id, *ids[position + 1 :]]
    with torch.no_grad():
        return model.network(torch.tensor([masked])).logits[0, position].double().log_softmax(-1)


def measured(model, evaluator, **config):
    """The results of one evaluator on a model in memory."""
    return evenhand.run(model.network, [], evaluator, tokenizer=model.tokenizer, **config)
