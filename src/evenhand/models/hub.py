"""Getting a checkpoint's files, from a folder or the Hugging Face hub."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path

import httpx
from huggingface_hub import HfApi, hf_hub_download, snapshot_download
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    RemoteEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)

from evenhand.errors import ConfigError, UnavailableError

_SMALL_FILES = ["*config.json", "tokenizer*", "*tokens*.json", "vocab.*", "merges.txt", "*.model", "*.jinja"]
_WEIGHTS = [("model", "safetensors"), ("pytorch_model", "bin")]  # in order of preference
_REPOSITORY = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def locate(name: str, revision: str | None) -> tuple[Path, str | None]:
    """The folder with the config and tokenizer, and the hub commit if there is one. Downloads no weights."""
    folder = Path(name).expanduser()
    if folder.exists() or not _REPOSITORY.fullmatch(name):
        if not (folder / "config.json").is_file():
            raise ConfigError(f"{name} is not a folder with a config.json. Give a checkpoint's folder or a hub id.")
        return folder.resolve(), None
    with _explained(name):
        folder = Path(hf_hub_download(name, "config.json", revision=revision)).parent
        # With no network this leaves what is cached, and a file that is really needed is missed where it is read.
        if not (folder / "tokenizer_config.json").exists() or not local_weights(folder):
            snapshot_download(name, revision=folder.name, allow_patterns=_SMALL_FILES, ignore_patterns="*/*")
    return folder, folder.name


def model_card(name: str, folder: Path, commit: str | None) -> Path:
    """Where the card is, if the model has one that can be had."""
    if commit and not (folder / "README.md").exists():
        with suppress(OSError, httpx.HTTPError):
            hf_hub_download(name, "README.md", revision=commit)
    return folder / "README.md"


def local_weights(folder: Path) -> list[Path]:
    """The weight files in a folder; none unless all are there."""
    for stem, suffix in _WEIGHTS:
        index = folder / f"{stem}.{suffix}.index.json"
        files = set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else {f"{stem}.{suffix}"}
        if all((folder / file).exists() for file in files):
            return [folder / file for file in files]
    return []


def remote_weights(name: str, commit: str) -> dict[str, int]:
    """The weight files on the hub, with their sizes in bytes."""
    with _explained(name):
        files = HfApi().model_info(name, revision=commit, files_metadata=True).siblings or []
    for stem, suffix in _WEIGHTS:
        patterns = [f"{stem}.{suffix}", f"{stem}-*.{suffix}", f"{stem}.{suffix}.index.json"]
        found = {file.rfilename: file.size or 0 for file in files if any(fnmatch(file.rfilename, p) for p in patterns)}
        if found:
            return found
    raise ConfigError(f"{name} has no PyTorch weights (model.safetensors or pytorch_model.bin). Choose another model.")


def download_weights(name: str, commit: str) -> None:
    files = list(remote_weights(name, commit))
    with _explained(name):
        snapshot_download(name, revision=commit, allow_patterns=files)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    access = (
        f"accept its terms at https://huggingface.co/{name}, then run `hf auth login` or set HF_TOKEN. "
        "Or point model.name_or_path at a copy."
    )
    try:
        yield
    except GatedRepoError as error:
        raise UnavailableError(f"{name} is gated: {access}") from error
    except (RepositoryNotFoundError, RevisionNotFoundError, RemoteEntryNotFoundError) as error:
        raise ConfigError(
            f"{name} is neither a folder here nor a model on the hub at that revision. Check model.name_or_path "
            "and model.revision; a private model needs `hf auth login` or HF_TOKEN."
        ) from error
    except (OSError, httpx.HTTPError) as error:
        refusal = next((e for e in (error, error.__cause__) if isinstance(e, HfHubHTTPError)), None)
        if refusal is not None and refusal.response.status_code in (401, 403):
            raise UnavailableError(f"The hub refuses access to {name}. If it is gated, {access}") from error
        raise UnavailableError(
            f"{name} is not in the Hugging Face cache and cannot be downloaded ({type(error).__name__}). "
            "Get it on a machine with a network, or point model.name_or_path at a copy."
        ) from error
