"""A model on disk: cheap to inspect, and loaded only when its weights are needed."""

from pathlib import Path
from typing import Any, Literal

import torch
import transformers
from safetensors import SafetensorError

from evenhand.errors import ConfigError, DataError
from evenhand.hashing import digest
from evenhand.models import hub
from evenhand.models.model import Model, ModelInfo
from evenhand.options import options


@options
class ModelSpec:
    name: str
    name_or_path: str | None
    revision: str | None = None
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    device: str = "auto"


class Checkpoint:
    def __init__(self, spec: ModelSpec) -> None:
        if not spec.name_or_path:
            raise ConfigError("No model is named. Add model.name_or_path=ID_OR_FOLDER.")
        self.spec = spec
        self.name_or_path = spec.name_or_path
        self.folder, self.revision = hub.locate(spec.name_or_path, spec.revision)
        self.info = read_info(self.folder)
        self.download_bytes = 0
        if not hub.local_weights(self.folder):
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
                f"model.device={self.spec.device} is no device. Use auto, cpu, cuda or cuda:N."
            ) from error

    @property
    def dtype(self) -> str:
        if self.spec.dtype != "auto":
            return self.spec.dtype
        return "float32" if self.device.type == "cpu" else "bfloat16"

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
        """Changes whenever the files do, without reading the weights."""
        if self.revision is not None:
            return self.revision
        files = sorted((file, file.stat()) for file in self.folder.iterdir() if file.is_file())
        return digest([(str(file), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file, stat in files])

    def weight_bytes(self) -> int:
        """Roughly, in the dtype that a run uses."""
        stored = self.download_bytes or sum(file.stat().st_size for file in hub.local_weights(self.folder))
        stored_dtype = getattr(self.info.config, "dtype", None) or torch.float32
        return stored * getattr(torch, self.dtype).itemsize // stored_dtype.itemsize

    def download(self) -> None:
        if self.revision is not None and not hub.local_weights(self.folder):
            hub.download_weights(self.name_or_path, self.revision)

    def load(self) -> Model:
        self.download()
        spread = self.spec.device == "auto" and torch.cuda.device_count() > 1
        return load_model(self.folder, self.dtype, "auto" if spread else {"": self.device})


def read_info(folder: Path) -> ModelInfo:
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise DataError(f"Cannot read the config and tokenizer in {folder}: {reason}") from error
    # Given no files, transformers makes up a tokenizer that knows only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) or not tokenizer.is_fast:
        raise DataError(f"{folder} has no usable tokenizer. Save one there with tokenizer.save_pretrained.")
    return ModelInfo(config, tokenizer)


def load_model(folder: Path, dtype: str, device_map: Any) -> Model:
    info = read_info(folder)
    auto = transformers.AutoModelForCausalLM if info.kind == "causal" else transformers.AutoModelForMaskedLM
    try:
        network, loading = auto.from_pretrained(folder, dtype=dtype, device_map=device_map, output_loading_info=True)
    except (OSError, SafetensorError) as error:
        raise DataError(f"Cannot read the weights in {folder}: {error}. Download or save them again.") from error
    if missing := sorted(loading["missing_keys"]):
        raise DataError(
            f"{folder} lacks {len(missing)} of a {info.kind} language model's tensors, such as {missing[0]}. "
            "They would be random, and so would every figure. Use a checkpoint that has them."
        )
    if any(parameter.is_meta for parameter in network.parameters()):
        raise ConfigError("The model does not fit on these GPUs. Ask for more, or use model.dtype=bfloat16.")
    if info.kind == "masked":
        _keep_pooler(network, folder, dtype)
    return Model(network, info.tokenizer)


def _keep_pooler(network: Any, folder: Path, dtype: str) -> None:
    """The masked-LM classes drop the pooler. Put it back if it was trained, so that it is saved with the rest."""
    encoder, loading = transformers.AutoModel.from_pretrained(folder, dtype=dtype, output_loading_info=True)
    if not any("pooler" in key for key in loading["missing_keys"]):
        device = list(network.base_model.parameters())[-1].device
        for name, module in encoder.named_children():
            if name.startswith("pooler"):
                setattr(network.base_model, name, module.to(device))
