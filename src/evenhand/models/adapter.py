"""A PEFT adapter, which is merged into its base model as it loads."""

import json
import textwrap
import warnings
from dataclasses import replace
from pathlib import Path

from evenhand.errors import ConfigError, DataError, EvenhandError
from evenhand.models import hub
from evenhand.models.attachments import can_merge, merge_adapters, without_wrapper
from evenhand.models.checkpoint import Checkpoint, ModelSpec, base_option, files_stamp
from evenhand.models.loading import reading
from evenhand.models.model import Model
from evenhand.models.tokenizer import choose_start_token, load_tokenizer
from evenhand.support.hashing import digest

_TOKENIZER_FILES = ("tokenizer*", "chat_template.*")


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
        self.beside = beside
        self.base = self._base(parent, stated.get("revision"), beside)
        if self.base.info.packed:
            raise ConfigError(
                f"The adapter's base, {self.base.name_or_path}, is quantized, and merging would round the adapter "
                f"away. Name the same model in full precision with {base_option(beside)}."
            )
        self.info = replace(self.base.info, names=(self.name_or_path,))
        # A fine-tune often brings a chat template or tokens of its own, and was trained with those.
        self.tokenizer_files = [file for name in _TOKENIZER_FILES for file in folder.glob(name)]
        if (folder / "tokenizer_config.json").is_file():
            self.info = replace(self.info, tokenizer=load_tokenizer(folder, self.info.config))
            if spec.start_token is not None:
                choose_start_token(self.info.tokenizer, spec.start_token)
        self.download_bytes = self.base.download_bytes

    def _base(self, parent: str | None, revision: str | None, beside: ModelSpec | None) -> Checkpoint:
        """The one that the user names; else the run's own model, if the adapter names that or none; else its own."""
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
        config = peft.PeftConfig.from_pretrained(str(self.folder))
        misfit = f"{self.name_or_path} does not fit {self.base.name_or_path}"
        # As a later stage, an adapter on another base would be compared with the wrong model.
        advice = f"Give the model that it was trained on as {'model.name_or_path' if self.beside else 'model.base'}."
        try:
            with reading(self.folder), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of transposed weights, and of what is checked below
                wrapped = peft.get_peft_model(model.network, config)
                network = without_wrapper(wrapped)
                loaded = wrapped.load_adapter(str(self.folder), "default", torch_device="cpu")
        except (RuntimeError, ValueError) as error:
            raise ConfigError(f"{misfit}. {advice} PEFT says: {textwrap.shorten(str(error), 200)}") from error
        # peft goes on with a warning, and the base would then be measured under the adapter's name.
        if wrong := [*loaded.missing_keys, *loaded.unexpected_keys]:
            raise ConfigError(f"{misfit}: only one of them has {wrong[0]}. {advice}")
        if not can_merge(network):
            raise ConfigError(
                f"{self.name_or_path} changes tied embeddings, so it cannot be merged. Load it with PEFT, and pass "
                "the model to evenhand.run."
            )
        merge_adapters(network)
        model.network = network.eval().requires_grad_(True)
        if self.info.tokenizer is not self.base.info.tokenizer:
            model.tokenizer = load_tokenizer(self.folder, self.info.config)
        return model
