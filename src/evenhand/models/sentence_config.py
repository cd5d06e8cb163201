"""The files in which sentence-transformers says how a model reads a text, and how it pools and compares."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evenhand.errors import ConfigError, DataError

MODULES, OWN, READING = "modules.json", "config_sentence_transformers.json", "sentence_bert_config.json"
KNOWN_MODULES = ("Pooling", "Dense", "Normalize", "LayerNorm", "Dropout")


@dataclass(frozen=True)
class SentenceConfig:
    files: dict[str, bytes]  # by their paths in the checkpoint, which is saved with them

    @classmethod
    def of(cls, folder: Path) -> "SentenceConfig | None":
        """None for a folder that sentence-transformers did not save."""
        if not (folder / MODULES).is_file():
            return None
        paths = [*(folder / name for name in (MODULES, OWN, READING)), *sorted(folder.glob("[0-9]_*/*"))]
        found = cls({path.relative_to(folder).as_posix(): path.read_bytes() for path in paths if path.is_file()})
        try:
            kinds = [kind for kind, _ in found._listed]
            reading = found._read(READING)
            plain = "message" not in reading.get("modality_config", {}) and not found._listed[0][1]
            found.prefix(query=True)
        except (ValueError, KeyError, TypeError, IndexError, AttributeError) as error:
            raise DataError(
                f"Cannot read the sentence-transformers files in {folder}. Save the model again."
            ) from error
        if kinds[0] != "Transformer" or not plain or set(kinds[1:]) - set(KNOWN_MODULES):
            raise ConfigError(
                f"{folder} is a sentence-transformers model made of {', '.join(kinds)}. evenhand runs one Transformer "
                "on plain text, followed by pooling. Serve the model, and use model=served."
            )
        return found

    @property
    def modules(self) -> list[tuple[str, str]]:
        """The class and folder of each module after the network. A cross-encoder has none."""
        return self._listed[1:]

    def prefix(self, query: bool) -> str:
        """What stands before a query or a document, as in `encode_query` and `encode_document`."""
        own = self._read(OWN)
        prompts = own.get("prompts") or {}
        names = (*(("query",) if query else ("document", "passage", "corpus")), own.get("default_prompt_name"))
        return str(next((prompts[name] for name in names if prompts.get(name)), ""))

    def setting(self, name: str) -> Any:
        """Such as `max_seq_length` or `similarity_fn_name`. None if the files do not state it."""
        return (self._read(READING) | self._read(OWN)).get(name)

    def save(self, folder: Path) -> None:
        for name, content in self.files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content)

    @property
    def _listed(self) -> list[tuple[str, str]]:
        return [(each["type"].rpartition(".")[2], each["path"]) for each in self._read(MODULES)]

    def _read(self, name: str) -> Any:
        return json.loads(self.files.get(name, b"{}"))
