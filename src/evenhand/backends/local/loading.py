"""Loading a model from a folder. A checkpoint that would leave any weights random is refused."""

import logging
import pickle
import re
import shutil
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError
from transformers.modeling_utils import load_state_dict

from evenhand.backends.local import formats, guards
from evenhand.backends.local.architecture import ENCODERS
from evenhand.backends.local.facts import check_not_a_classifier, describe
from evenhand.backends.local.model import Model
from evenhand.backends.local.tokenizer import load_tokenizer
from evenhand.backends.local.weights import SYSTEM_PROMPT_FILE
from evenhand.errors import ConfigError, DataError
from evenhand.models import ModelInfo, Part, hub
from evenhand.models.sentence_config import SentenceConfig
from evenhand.patches.libraries import no_load_report

log = logging.getLogger(__name__)
_CLASSES = {
    "causal": "AutoModelForCausalLM",
    "masked": "AutoModelForMaskedLM",
    "encoder_decoder": "AutoModelForSeq2SeqLM",
    "classifier": "AutoModelForSequenceClassification",
    "embedder": "AutoModel",
}
_OWN_CONFIG = "Correct its sizes, or use the config that was saved with these weights."
_IN_BLOCK = re.compile(r"\.(layers?|block|h)\.\d+\.")


def read_info(folder: Path) -> ModelInfo:
    return _read_info(folder)[0]


def _read_info(folder: Path) -> tuple[ModelInfo, dict[str, Any]]:
    hub.check_no_adapter(folder)
    try:
        stated, _ = transformers.PreTrainedConfig.get_config_dict(folder)
        # Checkpoints converted from Google's first BERT release do not name their type.
        first_bert = "model_type" not in stated and "type_vocab_size" in stated and (folder / "vocab.txt").exists()
        kind = transformers.BertConfig if first_bert else transformers.AutoConfig
        config = kind.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError, TypeError, ZeroDivisionError, StrictDataclassError) as error:
        reason = str(error.__cause__ if isinstance(error, StrictDataclassError) else error).strip().splitlines()[0]
        raise DataError(f"Cannot read the config in {folder}: {reason}") from error
    sparsity = formats.take_sparsity(config)
    sentences = SentenceConfig.of(folder)
    describe(
        config, None, "", sentences
    )  # a model for images is refused for its kind, and not for its lack of a tokenizer
    system = (folder / SYSTEM_PROMPT_FILE).read_bytes().decode() if (folder / SYSTEM_PROMPT_FILE).is_file() else ""
    info = replace(
        describe(config, load_tokenizer(folder, config), "", sentences), system_prompt=system, pruned=bool(sparsity)
    )
    if info.kind in ("causal", "encoder_decoder"):
        for class_name in config.architectures or ():
            check_not_a_classifier(class_name)
    if embeddings := getattr(info.text_config, "vocab_size", None):
        # Added tokens are checked where a text holds one.
        guards.check_token(info.tokenizer.vocab_size - 1, embeddings, info.tokenizer)
    return info, sparsity


def load_model(folder: Path, dtype: str, device_map: Any, **quantization: Any) -> Model:
    """A masked model comes with its head and its pooler only where the checkpoint has them."""
    info, sparsity = _read_info(folder)
    if formats.must_rewrite(info.config, sparsity):
        plain = TemporaryDirectory()
        with reading(folder):
            formats.rewrite(folder, info.config, Path(plain.name))
        info.tokenizer.save_pretrained(plain.name)
        for file in folder.glob("generation_config.json"):
            shutil.copyfile(file, Path(plain.name, file.name))
        model = load_model(Path(plain.name), dtype, device_map)
        model.keep(plain)
        return model
    if formats.method_of(info.config) == formats.COMPRESSED:
        # Or the weights would be unpacked by the first pass, after the stage's identity was taken.
        quantization = {"quantization_config": transformers.CompressedTensorsConfig(dequantize=True)}
    auto = getattr(transformers, _CLASSES["classifier" if info.labels else info.kind])
    if info.kind == "embedder" and "T5Encoder" in "".join(info.config.architectures or ()):
        auto = transformers.AutoModelForTextEncoding
    if info.kind == "masked" and device_map == "auto":
        device_map = {"": 0}  # these fit one GPU
    with reading(folder), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You passed `quantization_config`")
        options = {"config": info.config, "dtype": dtype, "device_map": device_map, **quantization}
        network, loading = load_network(auto, folder, folder, **options)
    missing = sorted(loading["missing_keys"])
    if info.kind == "masked":
        in_encoder = [key for key in missing if key.startswith(f"{network.base_model_prefix}.")]
        if missing:  # a random head must be neither measured nor saved
            network, missing = network.base_model, in_encoder
        elif not info.labels:
            _restore_output_bias(network)
        _keep_pooler(network, folder)
    if missing:
        raise DataError(
            f"{folder} lacks {len(missing)} of a {info.kind} language model's tensors, such as {missing[0]}. "
            "They would be random, and so would every figure. Use a checkpoint that has them."
        )
    # Other kinds of checkpoint often hold heads for other tasks, so there only the blocks' tensors count.
    if unused := sorted(key for key in loading["unexpected_keys"] if info.kind == "causal" or _IN_BLOCK.search(key)):
        log.warning(
            "%s holds %d tensors that the language model does not use, such as %s.", folder, len(unused), unused[0]
        )
    if any(parameter.is_meta for parameter in network.parameters()):
        raise ConfigError("The model does not fit on these GPUs. Ask for more, or use model.dtype=bfloat16.")
    if formats.method_of(network.config) == "bitsandbytes":
        _tame_bitsandbytes(network)
    model = Model(network, info.tokenizer)
    model.system_prompt, model.sentence_config = info.system_prompt, info.sentence_config
    model.packed_files = folder if info.packed else None
    return model


def load_network(auto: Any, folder: Path, source: Path, **options: Any) -> tuple[Any, dict[str, Any]]:
    """The network and transformers' account of loading it. `source` is the folder or file to name in an error."""
    try:
        with torch.device("meta"):
            auto.from_config(deepcopy(options["config"]))
    except (ValueError, AssertionError, RuntimeError, ZeroDivisionError, IndexError, KeyError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise DataError(f"No model can be built from the config of {source}: {reason}. {_OWN_CONFIG}") from error
    with no_load_report():
        network, loading = auto.from_pretrained(
            folder, output_loading_info=True, ignore_mismatched_sizes=True, **options
        )
    check_shapes(source, loading["mismatched_keys"])
    return network, loading


def check_shapes(source: Path, mismatches: Iterable[tuple[str, torch.Size, torch.Size]]) -> None:
    """Each mismatch is a tensor's name, its shape in the weights, and its shape by the config."""
    if found := sorted(mismatches):
        name, stored, stated = found[0]
        raise DataError(
            f"The config of {source} does not describe its weights: {name} has the shape {list(stored)}, and the "
            f"config makes it {list(stated)}. {_OWN_CONFIG}"
        )


def _tame_bitsandbytes(network: Any) -> None:
    # On a CPU with AVX512-BF16, a 4-bit layer's first pass would rewrite its weights, round their scales and its
    # inputs to bfloat16 whatever the dtype, and fail on a width that the block size does not divide.
    for module in network.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False


def _restore_output_bias(network: Any) -> None:
    """ALBERT's checkpoints hold the trained bias beside a decoder bias of zeros, and transformers takes the zeros."""
    decoder = network.get_output_embeddings()
    for head in network.modules():
        trained = getattr(head, "bias", None) if decoder in head.children() else None
        if trained is not None and decoder.bias is not None and not decoder.bias.any():
            decoder.bias = trained


def _keep_pooler(network: Any, folder: Path) -> None:
    """The masked-LM classes drop the pooler. Put it back if it was trained, so that it is saved with the rest."""
    weights = hub.local_weights(folder)
    state = {name: value for file in weights for name, value in load_state_dict(file).items() if "pooler" in name}
    with torch.device("meta"):
        encoder = transformers.AutoModel.from_config(network.config)
    if getattr(encoder, "pooler", None) is None:
        return
    found = {name.partition("pooler.")[2]: value for name, value in state.items()}
    if set(found) == set(encoder.pooler.state_dict()):
        encoder.pooler.load_state_dict(found, assign=True)
        for name, module in encoder.named_children():
            if name.startswith("pooler"):
                setattr(network.base_model, name, module.to(network.device, network.dtype))


def absent_parts(info: ModelInfo, weights: list[Path]) -> frozenset[Part]:
    """Find the missing parts by the tensors' names. After loading, `Model.lacking` also finds untrained ones."""
    if info.kind != "masked":
        return frozenset({"pooler"})
    with reading(weights[0].parent):
        names = [name for file in weights for name in load_state_dict(file, map_location="meta")]
    encoder = ENCODERS.get(info.config.model_type)
    present: dict[Part, bool] = {
        "head": encoder is None or any(name.startswith(encoder.head) for name in names),
        "pooler": any("pooler" in name for name in names),
    }
    return frozenset(part for part, found in present.items() if not found)


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, pickle.UnpicklingError, EOFError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "PytorchStreamReader" not in str(error):
            raise
        reason = str(error).strip().partition("\n")[0]
        raise DataError(f"Cannot read the weights in {folder}: {reason}. Download or save them again.") from error
