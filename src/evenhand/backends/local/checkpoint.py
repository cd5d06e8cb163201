"""A model on disk: cheap to inspect, and loaded only when its weights are needed."""

from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

import torch

from evenhand.backends.local import formats
from evenhand.backends.local.loading import absent_parts, load_model, read_info
from evenhand.backends.local.model import Model
from evenhand.backends.local.tokenizer_checks import was_reloaded
from evenhand.backends.local.weights import SYSTEM_PROMPT_FILE
from evenhand.errors import ConfigError
from evenhand.models import ModelInfo, ModelSpec, hub
from evenhand.models.source import Source
from evenhand.models.special_tokens import bos_or_eos, choose_start_token, start_token
from evenhand.support.hashing import checksum, digest, files_stamp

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


def _content(file: Path) -> str:
    with suppress(OSError):  # what cannot be read here is not read by loading either
        return checksum(file) if file.stat().st_size <= _LARGEST_READ else files_stamp([file])
    return ""


def _is_small(info: ModelInfo) -> bool:
    """Judge the model's size by its config alone, so that the answer does not change when the weights arrive."""
    config = info.text_config
    width, layers = (getattr(config, name, None) for name in ("hidden_size", "num_hidden_layers"))
    if info.packed or not (width and layers) or any(name.endswith("experts") for name in vars(config)):
        return False
    return bool(12 * layers * width**2 + config.vocab_size * width <= SMALL)


def name_of(device: torch.device) -> str:
    """The GPU's model. A node that only submits the job has no GPU to ask, and gives the device's type."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" and torch.cuda.is_available() else device.type


class Checkpoint(Source):
    has_weights = on_disk = True

    def __init__(self, spec: ModelSpec) -> None:
        if not spec.name_or_path:
            raise ConfigError("No model is named. Add model.name_or_path=ID_OR_FOLDER.")
        self.spec = spec
        self.name_or_path = spec.name_or_path
        self.origin = spec.name_or_path, spec.revision
        self.folder, self.revision = hub.locate(*self.origin)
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
    def device_type(self) -> str:  # type: ignore[override]
        return self.device.type

    @property
    def device_name(self) -> str:  # type: ignore[override]
        return name_of(self.device)

    @property
    def dtype(self) -> str:  # type: ignore[override]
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

    def is_unchanged_since(self, time: float, fingerprint: str | None) -> bool:
        return all(file.stat().st_ctime < time for file in self.main_files())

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
            own = [file for file in hub.files_of(folder) if not file.name.endswith(_NO_COMPANIONS)]
            found.append({str(file.relative_to(folder)): _content(file) for file in own})
        return digest(found)

    def _folders(self) -> list[Path]:
        """List the folders from which loading reads settings."""
        return [self.folder]

    def _departures(self) -> dict[str, int]:
        """How this tokenizer differs from the one that transformers makes of the same files, for the stamp."""
        tokenizer, found = self.info.tokenizer, {}
        if was_reloaded(tokenizer):
            found["reloaded"] = 1
        if self.info.kind == "causal":
            start, named = start_token(tokenizer), tokenizer.bos_token or tokenizer.eos_token
            if not named or start != bos_or_eos(tokenizer):
                found["start"] = start
        return found

    def weight_bytes(self) -> int:
        """Estimate the size of the weights in the dtype that a run uses."""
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
