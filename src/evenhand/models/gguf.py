"""A GGUF file. Its rounded weights are unpacked and run by transformers, and not by llama.cpp's kernels."""

from pathlib import Path
from typing import Any

import transformers

from evenhand.errors import ConfigError, DataError
from evenhand.models import hub
from evenhand.models.checkpoint import Checkpoint, ModelSpec, base_option, files_stamp
from evenhand.models.loading import read_info
from evenhand.models.model import Model, ModelInfo
from evenhand.models.tokenizer import choose_start_token
from evenhand.models.tokenizer_checks import check_round_trip
from evenhand.support.hashing import digest


class GgufCheckpoint(Checkpoint):
    download_bytes = 0
    downloaded = True

    def __init__(self, spec: ModelSpec, beside: ModelSpec | None) -> None:
        self.spec, self.name_or_path = spec, str(spec.name_or_path)
        self.file, self.revision = hub.locate_file(self.name_or_path, spec.revision)
        self.folder = self.file.parent
        fields, self.bits = _read_header(self.file)
        try:
            config = transformers.AutoConfig.from_pretrained(self.folder, gguf_file=self.file.name)
        except (ValueError, KeyError, OSError, NotImplementedError) as error:
            raise ConfigError(
                f"transformers cannot read this GGUF file of the architecture {fields.get('general.architecture')}. "
                "Serve it with llama-server, and use model=served."
            ) from error
        self.info = ModelInfo(
            config, self._tokenizer(fields, beside), frozenset({"pooler"}), names=(self.name_or_path,)
        )
        if self.info.kind != "causal":
            raise ConfigError(f"{self.name_or_path} is not a causal model. Use the checkpoint that it was made from.")
        if spec.start_token is not None:
            choose_start_token(self.info.tokenizer, spec.start_token)

    def _tokenizer(self, fields: dict[str, Any], beside: ModelSpec | None) -> Any:
        """The base model's where there is one, since transformers rebuilds a tokenizer from the file only roughly."""
        tokens = fields.get("tokenizer.ggml.tokens", [])
        own = beside if beside and not beside.base_url and not str(beside.name_or_path).endswith(".gguf") else None
        if name := self.spec.base or (own and own.name_or_path):
            folder, _ = hub.locate(name, None if self.spec.base or not own else own.revision)
            tokenizer = read_info(folder).tokenizer
            if tokenizer.convert_ids_to_tokens(range(len(tokenizer))) == tokens[: len(tokenizer)]:
                return tokenizer
            if self.spec.base:
                raise ConfigError(f"{name} has another vocabulary than {self.name_or_path}, so it is not its base.")
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder, gguf_file=self.file.name)
        except Exception as error:  # the tokenizers library raises nothing more specific
            advice = f"Name the model that it was made from with {base_option(beside)}."
            raise DataError(f"Cannot read the tokenizer in {self.name_or_path}. {advice}") from error
        for role in ("bos", "eos"):  # transformers confuses the two
            if (number := fields.get(f"tokenizer.ggml.{role}_token_id")) is not None:
                setattr(tokenizer, f"{role}_token", tokens[number])
        if (adds := fields.get("tokenizer.ggml.add_bos_token")) is not None:
            tokenizer.add_bos_token = adds
        check_round_trip(tokenizer, f"The tokenizer in {self.name_or_path}")
        return tokenizer

    def stamp(self) -> str:
        tokenizer = self.info.tokenizer
        text = tokenizer.backend_tokenizer.to_str(), tokenizer.chat_template, self._departures()
        return digest(self.revision or files_stamp([self.file]), self.file.name, text)

    def main_files(self) -> list[Path]:
        return [self.file]

    def _folders(self) -> list[Path]:
        """The base's, if the tokenizer is from there. The file's own folder may hold anything."""
        return [folder] if (folder := Path(self.info.tokenizer.name_or_path)) != self.folder else []

    def weight_bytes(self) -> int:
        return int(self.file.stat().st_size * (32 if self.dtype == "float32" else 16) / self.bits)

    def download(self) -> None:
        """The file came when it was opened, since only it has the model's config."""

    def read(self, dtype: str, device_map: object) -> Model:
        network, loading = transformers.AutoModelForCausalLM.from_pretrained(
            self.folder, gguf_file=self.file.name, dtype=dtype, device_map=device_map, output_loading_info=True
        )
        if missing := sorted(loading["missing_keys"]):
            raise DataError(f"{self.name_or_path} lacks {missing[0]}. If it is one part of several, merge them first.")
        # The weights are plain now, and these marks would stop transformers from saving them.
        for mark in ("quantization_config", "hf_quantizer", "quantization_method", "is_quantized"):
            vars(network).pop(mark, None)
            vars(network.config).pop(mark, None)
        model = Model(network, self.info.tokenizer)
        model.stored_as = self.bits, self.file.stat().st_size / 1e6
        return model


def _read_header(file: Path) -> tuple[dict[str, Any], float]:
    """The settings, and the mean bits that the file spends on a weight of the blocks' matrices, with their scales."""
    from gguf import GGUFReader

    try:
        reader = GGUFReader(file)
        fields = {name: field.contents() for name, field in reader.fields.items() if not name.endswith("merges")}
    except (OSError, ValueError, IndexError, KeyError) as error:
        raise DataError(f"{file} is damaged or is not a GGUF file. Download it again.") from error
    matrices = [each for each in reader.tensors if each.name.startswith("blk.") and len(each.shape) > 1]
    if fields.get("general.type") == "adapter" or not matrices:
        raise ConfigError(
            f"{file} holds an adapter or another part, and no whole language model. Give the model's file."
        )
    return fields, 8 * sum(int(each.n_bytes) for each in matrices) / sum(int(each.n_elements) for each in matrices)
