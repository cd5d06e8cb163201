"""A model's identity is its content, never its name. Stages are stored as what differs from the one before."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import xxhash
from safetensors.torch import load_file, save_file

from evenhand.backends.local.attachments import adapter_state, hooks
from evenhand.backends.local.loading import load_model, read_info
from evenhand.backends.local.model import Model
from evenhand.backends.local.weights import SYSTEM_PROMPT_FILE
from evenhand.models.source import Identity
from evenhand.models.special_tokens import start_token
from evenhand.support.hashing import digest

_NO_EFFECT = {"_name_or_path", "transformers_version", "architectures", "dtype", "use_cache"}
_TOKENIZER_SETTINGS = ("model_max_length", "model_input_names", "clean_up_tokenization_spaces", "split_special_tokens")
_CHANGES = "changes.safetensors"


def identify(model: Model) -> Identity:
    state = model.network.state_dict()
    config = {key: value for key, value in model.network.config.to_dict().items() if key not in _NO_EFFECT}
    shapes = {name: (list(tensor.shape), str(tensor.dtype)) for name, tensor in state.items()}
    start = start_token(model.tokenizer) if model.info.kind == "causal" else None
    text = _tokenizer_hash(model), model.tokenizer.chat_template, model.end_tokens, start
    structure = digest(config, text, model.device.type, shapes)
    if any(attached := (adapter_state(model.network), hooks(model.network))):
        structure = digest(structure, attached)
    if model.sentence_config:
        structure = digest(
            structure, {name: xxhash.xxh3_128_hexdigest(each) for name, each in model.sentence_config.files.items()}
        )
    tensors = {name: _tensor_hash(tensor) for name, tensor in state.items()}
    return Identity(structure, tensors, model.system_prompt, _settings_hash(model))


def _settings_hash(model: Model) -> str:
    generation = vars(model.network).get("generation_config")
    stated = json.loads(generation.to_json_string(ignore_metadata=True)) if generation else {}
    deciding = {key: value for key, value in stated.items() if key not in _NO_EFFECT}
    return digest(deciding, [getattr(model.tokenizer, name) for name in _TOKENIZER_SETTINGS])


def _tokenizer_hash(model: Model) -> str:
    rules = json.loads(model.tokenizer.backend_tokenizer.to_str())
    # These two record the last call's arguments.
    return digest(rules | {"truncation": None, "padding": None}, model.tokenizer.special_tokens_map)


def save_changes(model: Model, before: Identity, after: Identity, folder: Path) -> None:
    """Store the tensors that changed, or the whole model if its structure or its settings did."""
    restructured = (before.structure, before.settings) != (after.structure, after.settings)
    if restructured or (model.packed_files and not after.same_network(before)):
        model.save(folder)
    else:
        state = model.network.state_dict()
        changes = {name: state[name].to("cpu", copy=True).contiguous() for name in after.changed_since(before)}
        save_file(changes, folder / _CHANGES)
        (folder / SYSTEM_PROMPT_FILE).write_bytes(model.system_prompt.encode())


def restore_changes(model: Model, folder: Path) -> None:
    if (folder / _CHANGES).exists():
        model.network.load_state_dict(load_file(folder / _CHANGES), strict=False)
        model.system_prompt = (folder / SYSTEM_PROMPT_FILE).read_bytes().decode()
    else:
        dtype = model.dtype if read_info(folder).packed else "auto"  # a packed one's config has its publisher's
        model.become(load_model(folder, dtype, model.release()))
        if model.packed_files:  # the cache may evict its own copy
            copy = TemporaryDirectory()
            model.save(Path(copy.name))
            model.packed_files = Path(copy.name)
            model.keep(copy)


def _tensor_hash(tensor: torch.Tensor) -> str:
    return xxhash.xxh3_128_hexdigest(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
