"""A model on disk: cheap to inspect, and loaded only when its weights are needed."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import field, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, StrictInt

from evenhand.errors import ConfigError
from evenhand.models import formats, hub
from evenhand.models.loading import absent_parts, load_model, read_info
from evenhand.models.model import SYSTEM_PROMPT_FILE, Model, ModelInfo
from evenhand.models.tokenizer import bos_or_eos, choose_start_token, start_token
from evenhand.models.tokenizer_checks import was_reloaded
from evenhand.options import options
from evenhand.support.hashing import checksum, digest

SMALL = 1e9  # weights; up to here float32 is cheap, and spares the noise of bfloat16
# The files that loading can read, beside those that the tokenizer's class names.
_MODEL_FILES = (
    *("*.safetensors", "*_model*.bin", "*.index.json", "*config.json"),
    *("tokenizer.json", "tekken.json", "*.model", "vocab.json", "vocab.txt", "merges.txt"),
    *("added_tokens.json", "special_tokens_map.json", "chat_template.*", SYSTEM_PROMPT_FILE),
)
# Weights, which the stamp covers and which may be downloaded after the plan is made, and notes.
_NO_COMPANIONS = (".safetensors", ".bin", ".index.json", ".gguf", ".md", ".log", ".DS_Store")
_LARGEST_READ = 2**26  # bytes; the largest tokenizers have half of this


def check_key_variable(name: str, usual: str) -> None:
    """Refuse a key in place of a variable's name, since options are recorded. The error does not repeat it."""
    # Many keys are valid names too, so a variable that is not set must look like one: words in capitals.
    if name not in os.environ and not re.fullmatch(r"[A-Z]{1,16}\d?(_[A-Z\d]{1,16})*", name):
        raise ConfigError(
            "api_key_env takes the name of an environment variable, and no variable has the name given. If you "
            f"gave the key itself, leave the option out and put the key in ${usual}."
        )


@options
class Client:
    api_key_env: str = "EVENHAND_API_KEY"
    """The environment variable that holds the server's key."""
    concurrency: PositiveInt = 8
    """The most requests at a time."""
    timeout: PositiveFloat = 120.0
    """Seconds to wait for one reply."""
    retries: NonNegativeInt = 6
    """How often a request is tried again after a rate limit, a server error or a lost connection."""
    top_logprobs: PositiveInt = 20
    """How many of the likeliest first tokens to ask for."""
    request: dict[str, Any] = field(default_factory=dict, hash=False)
    """Fields to add to every request, as in `model.client.request.reasoning_effort=low`. A null drops a field."""

    def __post_init__(self) -> None:
        check_key_variable(self.api_key_env, "EVENHAND_API_KEY")
        if own := sorted(self.request.keys() & {"model", "messages", "prompt", "stream"}):
            raise ConfigError(f"model.client.request cannot set {own[0]}, which evenhand decides. Leave it out.")


@options
class ModelSpec:
    name: str
    """The model's name in tables and reports, which `model=NAME` sets."""
    name_or_path: str | None
    """The model's id on the hub, or its folder."""
    revision: str | None = None
    """A branch, tag or commit on the hub. With null, the default branch is used."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """The number format of the weights. `auto` is float32, or on a GPU bfloat16 for a model that is quantized or has
    more than about a billion weights."""
    device: str = "auto"
    """Where the model runs: `cpu`, `cuda` or `cuda:N`. `auto` uses every visible GPU (only the first for a masked
    model), or the CPU if there is none."""
    start_token: StrictInt | str | None = None
    """The text or id of the token that opens plain text for a causal model. With null, it is the token that opened
    documents in the model's training, as far as the tokenizer shows."""
    base: str | None = None
    """For an adapter, the model that it applies to. For a GGUF file, the model whose tokenizer to use."""
    base_url: str | None = None
    """The address of an OpenAI-compatible server, such as http://127.0.0.1:8080/v1."""
    client: Client = Client()
    """These options control how a server is asked."""


def base_option(beside: ModelSpec | None) -> str:
    """The config key that names the base of an adapter or a GGUF file. Only a later stage has a model `beside` it."""
    return "method.checkpoint.base" if beside else "model.base"


def files_stamp(files: Iterable[Path]) -> str:
    stats = sorted((file, file.stat()) for file in files if file.is_file())
    return digest([(str(file), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file, stat in stats])


def _content(file: Path) -> str:
    with suppress(OSError):  # what cannot be read here is not read by loading either
        return checksum(file) if file.stat().st_size <= _LARGEST_READ else files_stamp([file])
    return ""


def _is_small(info: ModelInfo) -> bool:
    """By the config alone, so that the answer is the same before and after the weights are downloaded."""
    config = info.text_config
    width, layers = (getattr(config, name, None) for name in ("hidden_size", "num_hidden_layers"))
    if info.packed or not (width and layers) or any(name.endswith("experts") for name in vars(config)):
        return False
    return bool(12 * layers * width**2 + config.vocab_size * width <= SMALL)


class Checkpoint:
    def __init__(self, spec: ModelSpec) -> None:
        if not spec.name_or_path:
            raise ConfigError("No model is named. Add model.name_or_path=ID_OR_FOLDER.")
        self.spec = spec
        self.name_or_path = spec.name_or_path
        self.folder, self.revision = hub.locate(spec.name_or_path, spec.revision)
        self.info = replace(
            read_info(self.folder), names=(self.name_or_path,), spec=replace(spec, revision=self.revision)
        )
        formats.check_readable(self.info.config)
        if spec.start_token is not None:
            if self.info.kind != "causal":
                raise ConfigError(
                    f"model.start_token is for causal models, and this one is {self.info.kind}. Leave it out."
                )
            choose_start_token(self.info.tokenizer, spec.start_token)
        self.download_bytes = 0  # also where a mirror of the hub states no sizes
        if weights := hub.local_weights(self.folder):
            self.info = replace(self.info, lacks=absent_parts(self.info, weights))
        else:
            if self.revision is None:
                raise ConfigError(f"{self.folder} lacks its weights (model.safetensors, or a shard of it).")
            self.download_bytes = sum(hub.remote_weights(self.name_or_path, self.revision).values())

    @property
    def device(self) -> torch.device:
        if self.spec.device == "auto":
            return torch.device("cuda" if torch.cuda.is_available() else "cpu")
        try:
            return torch.device(self.spec.device)
        except RuntimeError as error:
            raise ConfigError(
                f"model.device={self.spec.device} is not a device. Use auto, cpu, cuda or cuda:N."
            ) from error

    @property
    def dtype(self) -> str:
        if self.spec.dtype != "auto":
            return self.spec.dtype
        return "float32" if self.device.type == "cpu" or _is_small(self.info) else "bfloat16"

    def check_device(self) -> None:
        device = self.device
        present = torch.accelerator.current_accelerator(check_available=True)
        if device.type != "cpu" and (
            present is None or present.type != device.type or (device.index or 0) >= torch.accelerator.device_count()
        ):
            raise ConfigError(
                f"model.device={self.spec.device}, but PyTorch sees no such device. Use model.device=auto."
            )

    def stamp(self) -> str:
        """Tells models apart by their main files and the way to read them, without reading the weights."""
        files, departures = self.revision or files_stamp(self.main_files()), self._departures()
        return digest(files, departures) if departures else files

    def main_files(self) -> list[Path]:
        patterns = (*_MODEL_FILES, *self.info.tokenizer.vocab_files_names.values())
        named = {file for file in self.folder.iterdir() if any(fnmatch(file.name, each) for each in patterns)}
        return [file for file in named.union(hub.local_weights(self.folder)) if file.is_file()]

    def companions(self) -> str:
        """A hash of whatever lies beside the weights, since no list of names has all that a library may read.

        The stamp says which model this is, and must not change with a note in its folder. This only decides whether
        to load it again. It also sees a file that was edited in the hub's cache, or was downloaded later.
        """
        found = []
        for folder in self._folders():
            files = [*folder.glob("*"), *folder.glob("*chat_templates/*"), *folder.glob("[0-9]_*/*")]
            own = [file for file in files if not file.name.endswith(_NO_COMPANIONS) and file.is_file()]
            found.append({str(file.relative_to(folder)): _content(file) for file in own})
        return digest(found)

    def _folders(self) -> list[Path]:
        """Those that loading reads settings from."""
        return [self.folder]

    def _departures(self) -> dict[str, int]:
        """Where text is not read in the stock way, under which results may be stored for the same files."""
        tokenizer, found = self.info.tokenizer, {}
        if was_reloaded(tokenizer):
            found["reloaded"] = 1
        if self.info.kind == "causal":
            start, named = start_token(tokenizer), tokenizer.bos_token or tokenizer.eos_token
            if not named or start != bos_or_eos(tokenizer):
                found["start"] = start
        return found

    def weight_bytes(self) -> int:
        """Roughly, in the dtype that a run uses."""
        stored = self.download_bytes or sum(file.stat().st_size for file in hub.local_weights(self.folder))
        stored_dtype = getattr(self.info.config, "dtype", None) or torch.float32
        return stored * getattr(torch, self.dtype).itemsize // stored_dtype.itemsize

    @property
    def downloaded(self) -> bool:
        return bool(hub.local_weights(self.folder))

    def download(self) -> None:
        if self.revision is not None and not self.downloaded:
            hub.download_weights(self.name_or_path, self.revision)

    def load(self) -> Model:
        spread = self.spec.device == "auto" and torch.cuda.device_count() > 1
        return self.load_as(self.dtype, "auto" if spread else {"": self.device})

    def load_as(self, dtype: str, device_map: object) -> Model:
        self.download()
        model = self.read(dtype, device_map)
        if self.spec.start_token is not None:
            choose_start_token(model.tokenizer, self.spec.start_token)
        return model

    def read(self, dtype: str, device_map: object) -> Model:
        return load_model(self.folder, dtype, device_map)
