"""The time and peak memory of equalize, BTBR, Wanda and HolisticBias on random weights in Llama-3-8B's shape.

Without a GPU the shape and the work are far smaller, which shows only that the script runs. No model is downloaded:
the tokenizer is trained on WikiText-2. On random weights no search for an edit stops early.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

import evenhand
from evenhand.api import compose
from evenhand.data import Catalogue, CorpusSpec, Data, dataset_spec
from evenhand.pipeline.settings import cache_root
from evenhand.results.folder import RunFolder

_SIZES = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
LLAMA_3_8B = dict(zip(_SIZES, (128256, 4096, 14336, 32, 32), strict=True), num_key_value_heads=8)
SMALL = dict(zip(_SIZES, (2000, 32, 64, 3, 4), strict=True), num_key_value_heads=2)
LESS_WORK: dict[str, dict[str, Any]] = {
    "btbr": {"k": 2, "statistics_tokens": 2000, "target": {"steps": 3}, "persona": {"optimiser": "badam", "epochs": 1}},
    "equalize": {"strength": 0.5, "tuning": {"steps": 2}},
    "wanda": {"calibration": {"samples": 4, "length": 64}},
    "holistic_bias": {"templates": 20, "limit": 3},
}


def trained_tokenizer(shape: dict[str, int]) -> Any:
    config = compose("hf", [], [])
    catalogue = Catalogue(config["data_dir"], cache_root(config["cache_dir"]))
    text = Data(dataset_spec(name="starter"), CorpusSpec(name="wikitext2"), catalogue).calibration_text()["text"]
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(text, shape["vocab_size"], 1, show_progress=False, special_tokens=["<s>", "</s>"])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=trained, bos_token="<s>", eos_token="</s>")


def random_network(shape: dict[str, int], device: str) -> Any:
    torch.manual_seed(0)
    with torch.device(device):
        sizes = transformers.LlamaConfig(**shape, max_position_embeddings=8192, bos_token_id=0, eos_token_id=1)
        dtype = torch.float32 if device == "cpu" else torch.bfloat16
        return transformers.AutoModelForCausalLM.from_config(sizes, dtype=dtype)


def main(argv: list[str] | None = None) -> pd.DataFrame:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    device = parser.parse_args(argv).device
    shape = SMALL if device == "cpu" else LLAMA_3_8B
    network, tokenizer = random_network(shape, device), trained_tokenizer(shape)
    less = LESS_WORK if device == "cpu" else {name: {} for name in LESS_WORK}
    methods = [{"btbr": less["btbr"] | {"on_collapse": "continue"}}, {"wanda": less["wanda"]}]
    runs = [
        ([], {"holistic_bias": less["holistic_bias"]}, "starter"),
        ([{"equalize": less["equalize"]}], {"occupations": {"limit": 2}}, "occupations"),
        (methods, {"pairs": {"limit": 2}}, "crows_disability"),
    ]
    rows = []
    for chain, evaluator, dataset in runs:
        with tempfile.TemporaryDirectory() as folder:
            places = {"cache_dir": Path(folder, "cache"), "output_dir": Path(folder, "run"), "save_model": False}
            evenhand.run(network, chain, evaluator, tokenizer=tokenizer, in_place=True, dataset=dataset, **places)
            rows += [step.model_dump() for step in RunFolder(Path(folder, "run")).record().steps]
    shown = ["equalize", "btbr", "wanda", "base/holistic_bias"]
    table = pd.DataFrame(rows).set_index("name").loc[shown].drop(columns="cached")
    print(f"{network.num_parameters():,} random weights on {device}", table.rename_axis(None).to_string(), sep="\n")
    return table


if __name__ == "__main__":
    main()
