"""A model on disk: cheap to inspect, and loaded only when its weights are needed."""

import json
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch
import transformers
from safetensors import SafetensorError
from transformers.modeling_utils import load_state_dict

from evenhand.errors import ConfigError, DataError
from evenhand.hashing import digest
from evenhand.models import hub
from evenhand.models.architecture import ENCODERS
from evenhand.models.model import Model, ModelInfo, Part
from evenhand.options import options

CASED_SHARE = 0.01  # of a vocabulary's entries; an uncased one has next to no capitals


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
        if weights := hub.local_weights(self.folder):
            self.info = replace(self.info, lacks=_absent_parts(self.info, weights))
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
        stated, _ = transformers.PreTrainedConfig.get_config_dict(folder)
        # Checkpoints converted from Google's first BERT release do not name their type.
        first_bert = "model_type" not in stated and "type_vocab_size" in stated and (folder / "vocab.txt").exists()
        kind = transformers.BertConfig if first_bert else transformers.AutoConfig
        config = kind.from_pretrained(folder, trust_remote_code=False)
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, config=config, trust_remote_code=False, **_casing(folder)
        )
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise DataError(f"Cannot read the config and tokenizer in {folder}: {reason}") from error
    # Given no files, transformers makes up a tokenizer that knows only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) or not tokenizer.is_fast:
        raise DataError(f"{folder} has no usable tokenizer. Save one there with tokenizer.save_pretrained.")
    return ModelInfo(config, tokenizer)


def _casing(folder: Path) -> dict[str, bool]:
    """Where no file states it, transformers lower-cases the text even for a cased vocabulary, such as SciBERT's."""
    words, settings = folder / "vocab.txt", folder / "tokenizer_config.json"
    if not words.exists() or (folder / "tokenizer.json").exists():
        return {}
    if settings.exists() and "do_lower_case" in json.loads(settings.read_bytes()):
        return {}
    entries = words.read_text(encoding="utf-8").split()
    capitals = sum(entry[0].isupper() for entry in entries)
    return {"do_lower_case": False} if capitals > CASED_SHARE * len(entries) else {}


def load_model(folder: Path, dtype: str, device_map: Any) -> Model:
    """A masked model comes with its head and its pooler only where the checkpoint has them."""
    info = read_info(folder)
    auto = transformers.AutoModelForCausalLM if info.kind == "causal" else transformers.AutoModelForMaskedLM
    if info.kind == "masked" and device_map == "auto":
        device_map = {"": 0}  # these fit one GPU
    with _reading(folder):
        network, loading = auto.from_pretrained(
            folder, config=info.config, dtype=dtype, device_map=device_map, output_loading_info=True
        )
    missing = sorted(loading["missing_keys"])
    if info.kind == "masked":
        in_encoder = [key for key in missing if key.startswith(f"{network.base_model_prefix}.")]
        if missing:  # a random head must be neither measured nor saved
            network, missing = network.base_model, in_encoder
        else:
            _restore_output_bias(network)
        _keep_pooler(network, folder, dtype)
    if missing:
        raise DataError(
            f"{folder} lacks {len(missing)} of a {info.kind} language model's tensors, such as {missing[0]}. "
            "They would be random, and so would every figure. Use a checkpoint that has them."
        )
    if any(parameter.is_meta for parameter in network.parameters()):
        raise ConfigError("The model does not fit on these GPUs. Ask for more, or use model.dtype=bfloat16.")
    return Model(network, info.tokenizer)


def _restore_output_bias(network: Any) -> None:
    """ALBERT's checkpoints hold the trained bias beside a decoder bias of zeros, and transformers takes the zeros."""
    decoder = network.get_output_embeddings()
    for head in network.modules():
        trained = getattr(head, "bias", None) if decoder in head.children() else None
        if trained is not None and decoder.bias is not None and not decoder.bias.any():
            decoder.bias = trained


def _keep_pooler(network: Any, folder: Path, dtype: str) -> None:
    """The masked-LM classes drop the pooler. Put it back if it was trained, so that it is saved with the rest."""
    encoder, loading = transformers.AutoModel.from_pretrained(
        folder, config=network.config, dtype=dtype, output_loading_info=True
    )
    if not any("pooler" in key for key in loading["missing_keys"]):
        device = list(network.base_model.parameters())[-1].device
        for name, module in encoder.named_children():
            if name.startswith("pooler"):
                setattr(network.base_model, name, module.to(device))


def _absent_parts(info: ModelInfo, weights: list[Path]) -> frozenset[Part]:
    """What the tensors' names show to be missing. `Model.lacking` has the last word."""
    if info.kind == "causal":
        return frozenset({"pooler"})
    with _reading(weights[0].parent):
        names = [name for file in weights for name in load_state_dict(file, map_location="meta")]
    encoder = ENCODERS.get(info.config.model_type)
    present: dict[Part, bool] = {
        "head": encoder is None or any(name.startswith(encoder.head) for name in names),
        "pooler": any("pooler" in name for name in names),
    }
    return frozenset(part for part, found in present.items() if not found)


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, pickle.UnpicklingError, EOFError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "PytorchStreamReader" not in str(error):
            raise
        reason = str(error).strip().partition("\n")[0]
        raise DataError(f"Cannot read the weights in {folder}: {reason}. Download or save them again.") from error
