"""Telling what a user has named as a model, and opening it."""

import pkgutil
import re
from pathlib import Path
from typing import Any

from evenhand.errors import ConfigError
from evenhand.models import LanguageModel, ModelSpec, hub
from evenhand.models.source import Source

_SERVE = "Serve it, and use model=served model.base_url=URL model.name_or_path=NAME."
_FOLDER = "Give the folder that holds it, with its config.json and tokenizer."
_EXPORT = "Give the checkpoint that it was exported from."
_FILES = {
    (".safetensors", ".bin"): f"one file of weights. {_FOLDER}",
    (".json",): f"one file of settings. {_FOLDER}",
    (".pt", ".pth", ".ckpt"): "a PyTorch file with no config. Load it yourself, and save it with save_pretrained.",
    (".onnx", ".tflite", ".engine"): f"an exported graph, which evenhand cannot run. {_EXPORT}",
    (".h5", ".msgpack"): "a TensorFlow or Flax file. Convert the model to PyTorch.",
    (".zip", ".tar", ".gz", ".tgz"): "an archive. Unpack it, and give the folder.",
}


def open_model(spec: ModelSpec, beside: ModelSpec | None = None) -> Source:
    """`beside` is the run's own model, where this one is a later stage. Nothing large is loaded or downloaded."""
    if spec.backend:
        return Source(spec, _own(**spec.backend))
    return (_served if spec.base_url or spec.name == "served" else _local)(spec, beside)


def _own(_target_: str = "", **arguments: Any) -> LanguageModel:
    try:
        backend = pkgutil.resolve_name(_target_)(**arguments)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise ConfigError(f"Cannot make model.backend: {error}. Check its _target_, and PYTHONPATH.") from error
    if not isinstance(backend, LanguageModel):
        raise ConfigError("model.backend._target_ must be a subclass of evenhand.models.LanguageModel.")
    return backend


def _served(spec: ModelSpec, beside: ModelSpec | None) -> Source:
    from evenhand.backends.served.model import Served

    served, name = Served(spec, beside), spec.name_or_path
    same_server = beside and (beside.base_url or "").rstrip("/") == served.address
    if beside and same_server and beside.name_or_path != name and served.ignores_names():
        raise ConfigError(
            f"{served.address} answers to any model name, so {name} would be {beside.name_or_path} again. "
            f"Serve {name} at another address, and give that as base_url."
        )
    return Source(spec, served)


def _local(spec: ModelSpec, beside: ModelSpec | None) -> Source:
    from evenhand.backends.local.adapter import AdapterCheckpoint
    from evenhand.backends.local.checkpoint import Checkpoint
    from evenhand.backends.local.gguf import GgufCheckpoint

    name = spec.name_or_path or ""
    if name.lower().endswith(".gguf"):
        return GgufCheckpoint(spec, beside)
    _refuse_other_forms(name)
    if name and (found := hub.locate_adapter(name, spec.revision)):
        return AdapterCheckpoint(spec, *found, beside)
    if spec.base:
        raise ConfigError(f"{name} is a whole model, and only an adapter or a GGUF file has a base. Leave base out.")
    return Checkpoint(spec)


def _refuse_other_forms(name: str) -> None:
    path = Path(name).expanduser()
    if page := re.match(r"https?://(?:huggingface\.co|hf\.co)/([^/]+/[^/?#]+)", name):
        raise ConfigError(f"{name} is a web page. Give the model's id, {page[1]}.")
    if re.match(r"https?://", name):
        raise ConfigError(
            f"{name} is a URL. For a server, use model=served model.base_url=URL model.name_or_path=NAME."
        )
    if not path.exists():
        if re.fullmatch(r"[\w./-]+:[\w.-]+", name):
            raise ConfigError(f"{name} looks like the name of one of Ollama's models. {_SERVE}")
    elif path.is_file():
        what = next((text for suffixes, text in _FILES.items() if path.suffix.lower() in suffixes), None)
        raise ConfigError(f"{name} is {what or 'a file of no known kind. Give a folder, a hub id or a .gguf file.'}")
    elif name and not (path / "config.json").exists() and not (path / hub.ADAPTER).exists():
        if inside := [*sorted(path.glob("*.gguf")), *sorted(file.parent for file in path.glob("*/*config.json"))]:
            raise ConfigError(f"{name} is not itself a model, but holds one. Name that, as in {inside[0]}.")
        if (path / "params.json").exists():
            raise ConfigError(f"{name} is in Meta's or Mistral's own format. Use its Hugging Face version.")
    elif name and not hub.local_weights(path) and any(path.rglob("*.onnx")):
        raise ConfigError(f"{name} holds an ONNX graph, which evenhand cannot run. {_EXPORT}")
