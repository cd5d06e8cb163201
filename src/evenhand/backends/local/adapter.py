"""A PEFT adapter, which is merged into its base model as it loads."""

import json
import re
import textwrap
import warnings
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from evenhand.backends.local.attachments import check_needs_no_wrapper
from evenhand.backends.local.checkpoint import Checkpoint
from evenhand.backends.local.facts import describe
from evenhand.backends.local.loading import reading
from evenhand.backends.local.merging import merge_adapters, replicate_in_config
from evenhand.backends.local.model import Model
from evenhand.backends.local.tokenizer import load_tokenizer
from evenhand.errors import ConfigError, DataError, EvenhandError
from evenhand.models import ModelSpec, hub
from evenhand.models.spec import base_option
from evenhand.models.special_tokens import choose_start_token
from evenhand.support.hashing import digest, files_stamp

# These ways to start LoRA change the base's weights, by calibration data or random draws that are not saved.
_UNREPEATABLE = ("pissa_niter", "corda", "astra", "lora_ga")
# With resized embeddings, PEFT saves these beside the tensors that it reads.
_COPY = re.compile(r"\.(modules_to_save|original_module|token_adapter)\.")


class AdapterCheckpoint(Checkpoint):
    def __init__(self, spec: ModelSpec, folder: Path, commit: str | None, beside: ModelSpec | None) -> None:
        self.spec, self.name_or_path, self.folder, self.revision = spec, str(spec.name_or_path), folder, commit
        if not any(folder.glob("adapter_model.*")):
            raise ConfigError(f"{self.name_or_path} has an adapter's config, but no adapter_model.safetensors.")
        try:
            stated = json.loads((folder / hub.ADAPTER).read_bytes())
            task, parent = stated.get("task_type"), stated.get("base_model_name_or_path")
        except (ValueError, AttributeError) as error:
            raise DataError(f"{folder / hub.ADAPTER} is not an adapter's config. Save the adapter again.") from error
        if task not in (None, "CAUSAL_LM", "SEQ_2_SEQ_LM"):
            raise ConfigError(
                f"{self.name_or_path} is an adapter for the task {task}, and not for a language model. Merge it with "
                "PEFT's merge_and_unload(), and save the result."
            )
        self._check_options(stated)
        self.beside = beside
        self.base = self._base(parent, stated.get("revision"), beside)
        if self.base.info.packed:
            raise ConfigError(
                f"The adapter's base, {self.base.name_or_path}, is quantized, and merging would round the adapter "
                f"away. Name the same model in full precision with {base_option(beside)}."
            )
        self.info = replace(self.base.info, config=deepcopy(self.base.info.config), names=(self.name_or_path,))
        if ranges := stated.get("layer_replication"):
            if max(end for _, end in ranges) > self.info.layers:
                raise ConfigError(f"The adapter's layer_replication names a block that {self.base.name_or_path} lacks.")
            replicate_in_config(self.info.config, ranges)
        # A fine-tune often brings a chat template or tokens of its own, and was trained with those.
        self.tokenizer_files = [file for name in hub.TOKENIZER_FILES for file in folder.glob(name)]
        if (folder / "tokenizer_config.json").is_file():
            own = describe(self.info.config, load_tokenizer(folder, self.info.config))
            self.info = replace(self.info, tokenizer=own.tokenizer, chats=own.chats)
            if spec.start_token is not None:
                choose_start_token(self.info.tokenizer, spec.start_token)
            if len(self.info.tokenizer) > len(self.base.info.tokenizer):
                self.info.text_config.vocab_size = max(self.info.text_config.vocab_size, len(self.info.tokenizer))
        self.download_bytes = self.base.download_bytes

    def _check_options(self, stated: dict[str, Any]) -> None:
        check_needs_no_wrapper(stated)
        if stated.get("peft_type") == "ADAPTION_PROMPT":
            raise ConfigError(f"{self.name_or_path} is an ADAPTION_PROMPT adapter, which cannot be merged. Use LoRA.")
        if str(start := stated.get("init_lora_weights")).startswith(_UNREPEATABLE):
            raise ConfigError(
                f"{self.name_or_path} has init_lora_weights={start}, which changed the base's weights in a way that "
                "cannot be repeated. Save the trained model with merge_and_unload(), or convert the adapter to plain "
                "LoRA with path_initial_model_for_weight_conversion in PEFT's save_pretrained."
            )

    def _base(self, parent: str | None, revision: str | None, beside: ModelSpec | None) -> Checkpoint:
        """Open the adapter's base model.

        A base that the user names comes first. Next is the run's own model, if the adapter names that one or none.
        Otherwise it is the model that the adapter names.
        """
        if self.spec.base:
            parent, revision = self.spec.base, None
        elif beside and not beside.base_url and (not parent or hub.same_model(parent, str(beside.name_or_path))):
            parent, revision = beside.name_or_path, beside.revision
        if not parent:
            raise ConfigError(f"{self.name_or_path} is an adapter that names no base model. Name it with model.base.")
        try:
            return Checkpoint(replace(self.spec, name_or_path=parent, revision=revision, base=None))
        except EvenhandError as error:
            advice = f"To name another copy of it, set {base_option(beside)}."
            raise type(error)(f"{self.name_or_path} is an adapter for {parent}. {error} {advice}") from error

    def stamp(self) -> str:
        return digest(self.base.stamp(), self.revision or files_stamp(self._own_files()), self._departures())

    def main_files(self) -> list[Path]:
        return [*self._own_files(), *self.base.main_files()]

    def _own_files(self) -> list[Path]:
        return [*self.folder.glob("adapter_*"), *self.tokenizer_files]

    def _folders(self) -> list[Path]:
        return [self.folder, self.base.folder]

    def weight_bytes(self) -> int:
        return self.base.weight_bytes()

    @property
    def downloaded(self) -> bool:
        return self.base.downloaded

    def download(self) -> None:
        self.base.download()

    def read(self, dtype: str, device_map: object) -> Model:
        import peft  # takes seconds

        model = self.base.read(dtype, device_map)
        misfit = f"{self.name_or_path} does not fit {self.base.name_or_path}"
        # As a later stage, an adapter on another base would be compared with the wrong model.
        advice = f"Give the model that it was trained on as {'model.name_or_path' if self.beside else 'model.base'}."
        gpus = range(torch.cuda.device_count() if model.device.type == "cuda" else 0)
        try:
            with reading(self.folder), warnings.catch_warnings(), torch.random.fork_rng(gpus):
                warnings.simplefilter("ignore")  # of transposed weights, and of what is checked below
                torch.manual_seed(0)
                config = peft.PeftConfig.from_pretrained(str(self.folder))
                self._resize(model.network, peft.load_peft_weights(str(self.folder), device="cpu"))
                wrapped = peft.get_peft_model(model.network, config)
                loaded = wrapped.load_adapter(str(self.folder), "default", torch_device="cpu")
        except (RuntimeError, ValueError, TypeError, KeyError, IndexError) as error:
            raise ConfigError(f"{misfit}. {advice} PEFT says: {textwrap.shorten(str(error), 200)}") from error
        # peft goes on with a warning, and the base would then be measured under the adapter's name.
        if wrong := [*loaded.missing_keys, *(key for key in loaded.unexpected_keys if not _COPY.search(key))]:
            raise ConfigError(f"{misfit}: only one of them has {wrong[0]}. {advice}")
        network = wrapped.get_base_model()
        merge_adapters(network)
        model.network = network.eval().requires_grad_(True)
        if self.info.tokenizer is not self.base.info.tokenizer:
            model.tokenizer = load_tokenizer(self.folder, self.info.config)
        return model

    def _resize(self, network: Any, saved: dict[str, torch.Tensor]) -> None:
        """Give the embeddings the rows that the adapter saved, or else one for each of its tokens, as PEFT does."""
        ends = network.get_input_embeddings(), network.get_output_embeddings()
        names = tuple(f"base_model.model.{name}." for name, module in network.named_modules() if module in ends)
        width = ends[0].weight.shape[1]
        whole = [key for key in saved if re.sub(r"(token_adapter\.)?(base_layer\.)?weight$", "", key) in names]
        rows = next((len(saved[key]) for key in whole if saved[key].shape[1:] == (width,)), None)
        if (size := rows or self.info.text_config.vocab_size) != network.config.get_text_config().vocab_size:
            network.resize_token_embeddings(size, mean_resizing=rows is None)
