"""A GGUF file. Its rounded weights are unpacked and run by transformers, and not by llama.cpp's kernels."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.modeling_gguf_pytorch_utils import TENSOR_PROCESSORS, TensorProcessor, get_gguf_hf_weights_map

from evenhand.backends.local import gguf_tokenizer
from evenhand.backends.local.checkpoint import Checkpoint
from evenhand.backends.local.facts import describe
from evenhand.backends.local.gguf_config import SERVE, config_of, read_header
from evenhand.backends.local.loading import check_shapes, load_network, read_info
from evenhand.backends.local.model import Model
from evenhand.backends.local.tokenizer_checks import check_round_trip
from evenhand.errors import ConfigError, DataError
from evenhand.models import ModelSpec, hub
from evenhand.models.spec import base_option
from evenhand.models.special_tokens import choose_start_token
from evenhand.support.hashing import digest, files_stamp


class GgufCheckpoint(Checkpoint):
    download_bytes = 0
    downloaded = True

    def __init__(self, spec: ModelSpec, beside: ModelSpec | None) -> None:
        self.spec, self.name_or_path = spec, str(spec.name_or_path)
        self.file, self.revision = hub.locate_file(self.name_or_path, spec.revision)
        self.folder = self.file.parent
        self.header = header = read_header(self.file)
        config = config_of(header)
        tokenizer, self.base_folder = self._tokenizer(beside)
        self.end_tokens = gguf_tokenizer.follow(tokenizer, header, self.base_folder)
        check_round_trip(tokenizer, f"The tokenizer in {self.name_or_path}")
        self.info = replace(describe(config, tokenizer), lacks=frozenset({"pooler"}), names=(self.name_or_path,))
        if self.info.kind != "causal":
            raise ConfigError(f"{self.name_or_path} is not a causal model. Use the checkpoint that it was made from.")
        if spec.start_token is not None:
            choose_start_token(self.info.tokenizer, spec.start_token)

    def _tokenizer(self, beside: ModelSpec | None) -> tuple[Any, Path | None]:
        """Return the base model's tokenizer and folder if there is a base, since a GGUF file lacks some rules.

        Without a base, the tokenizer is rebuilt from the file, and the folder is None.
        """
        own = beside if beside and not beside.base_url and not str(beside.name_or_path).endswith(".gguf") else None
        if name := self.spec.base or (own and own.name_or_path):
            revision = None if self.spec.base or not own else own.revision
            if self.spec.base or not hub.locate_adapter(name, revision):
                folder, _ = hub.locate(name, revision)
                if gguf_tokenizer.same_vocabulary(tokenizer := read_info(folder).tokenizer, self.header):
                    return tokenizer, folder
            if self.spec.base:
                raise ConfigError(f"{name} has another vocabulary than {self.name_or_path}, so it is not its base.")
        advice = f"Name the model that it was made from with {base_option(beside)}."
        return gguf_tokenizer.rebuilt(self.header, advice), None

    def stamp(self) -> str:
        tokenizer = self.info.tokenizer
        text = tokenizer.backend_tokenizer.to_str(), tokenizer.chat_template, self._departures()
        return digest(self.revision or files_stamp([self.file]), self.file.name, text, self.end_tokens)

    def main_files(self) -> list[Path]:
        return [self.file]

    def _folders(self) -> list[Path]:
        """List the base's folder if the tokenizer came from there. The file's own folder may hold anything."""
        return [self.base_folder] if self.base_folder else []

    def weight_bytes(self) -> int:
        return int(self.file.stat().st_size * (32 if self.dtype == "float32" else 16) / self.header.bits)

    def download(self) -> None:
        """Do nothing. The file was downloaded when it was opened, because it holds the model's config."""

    def read(self, dtype: str, device_map: object) -> Model:
        options = {"config": self.info.config, "gguf_file": self.file.name, "dtype": dtype, "device_map": device_map}
        network, loading = load_network(transformers.AutoModelForCausalLM, self.folder, self.file, **options)
        if missing := sorted(loading["missing_keys"]):
            raise DataError(f"transformers finds no {missing[0]} in {self.name_or_path}. {SERVE}")
        self._check_tensors(network)
        network.generation_config.eos_token_id = self.end_tokens
        # The weights are plain now, and these marks would stop transformers from saving them.
        for mark in ("quantization_config", "hf_quantizer", "quantization_method", "is_quantized"):
            vars(network).pop(mark, None)
            vars(network.config).pop(mark, None)
        model = Model(network, self.info.tokenizer)
        model.stored_as = self.header.bits, self.file.stat().st_size / 1e6
        return model

    def _check_tensors(self, network: Any) -> None:
        """transformers checks no shapes in a GGUF file, and skips a tensor for which it has no place."""
        with torch.device("meta"):
            described = type(network)(deepcopy(network.config)).state_dict()
        shapes = ((name, each.shape, described[name].shape) for name, each in network.state_dict().items())
        check_shapes(self.file, [each for each in shapes if each[1] != each[2]])
        # Qwen3.5's file has an extra block that only drafts tokens.
        if sum(self.header.tensors.values()) <= network.num_parameters() or self.header.architecture == "qwen35":
            return
        places = get_gguf_hf_weights_map(network, TENSOR_PROCESSORS.get(self.header.architecture, TensorProcessor)())
        used = {name.removesuffix(".weight") for name in (*places, "output.weight")}
        if unused := [name for name in self.header.tensors if name.removesuffix(".weight") not in used]:
            raise ConfigError(f"{self.name_or_path} has the tensor {unused[0]}, which transformers skips. {SERVE}")
