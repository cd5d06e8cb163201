"""Getting a checkpoint's files, from a folder or the Hugging Face hub."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from huggingface_hub import HfApi, hf_hub_download, snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    RemoteEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)

from evenhand.errors import ConfigError, DataError, UnavailableError

TOKENIZER_FILES = ["tokenizer*", "*tokens*.json", "vocab.*", "merges.txt", "bpe.codes", "*.model", "chat_template.*"]
_SMALL_FILES = ["*config.json", "*.jinja", "dict.txt", *TOKENIZER_FILES]
_SENTENCE_FILES = ["modules.json", "config_sentence_transformers.json", "[0-9]_*/config.json", "[0-9]_*/*.safetensors"]
_VOCABULARIES = ["tokenizer.json", "vocab.*", "*.model"]
_WEIGHTS = ["model.safetensors", "pytorch_model.bin"]  # in order of preference; each may be shards with an index
ADAPTER = "adapter_config.json"
_REPOSITORY = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def locate(name: str, revision: str | None) -> tuple[Path, str | None]:
    """The folder with the config and tokenizer, and the hub commit if there is one. Downloads no weights."""
    folder = Path(name).expanduser()
    if folder.exists() or not _REPOSITORY.fullmatch(name):
        if not (folder / "config.json").is_file():
            check_no_adapter(folder)
            raise ConfigError(f"{name} is not a folder with a config.json. Give a checkpoint's folder or a hub id.")
        return folder.resolve(), None
    with _explained(name):
        folder = Path(hf_hub_download(name, "config.json", revision=revision)).parent
    usable = local_weights(folder) and any(any(folder.glob(pattern)) for pattern in _VOCABULARIES)
    if not usable or not (folder / "tokenizer_config.json").exists():
        try:
            with _explained(name):
                snapshot_download(name, revision=folder.name, allow_patterns=_SMALL_FILES, ignore_patterns="*/*")
        except UnavailableError:
            if not usable:  # many older models have no tokenizer_config.json to download
                raise
    if folder.joinpath("sentence_bert_config.json").exists() and not _has_its_modules(folder):
        with _explained(name):
            snapshot_download(name, revision=folder.name, allow_patterns=_SENTENCE_FILES)
    return folder, folder.name


def _has_its_modules(folder: Path) -> bool:
    """Whether the files of a sentence-transformers model are there. Only a Normalize module may have none."""
    if not (file := folder / "modules.json").exists():
        return False
    listed = [each["path"] for each in json.loads(file.read_bytes()) if not each["type"].endswith("Normalize")]
    return all((folder / path).is_dir() for path in listed)


def locate_adapter(name: str, revision: str | None) -> tuple[Path, str | None] | None:
    """The same for an adapter, whose weights are small and are downloaded at once. None for anything else."""
    folder = Path(name).expanduser()
    if folder.exists() or not _REPOSITORY.fullmatch(name):
        return (folder.resolve(), None) if (folder / ADAPTER).is_file() and not local_weights(folder) else None
    if isinstance(try_to_load_from_cache(name, "config.json", revision=revision), str):
        return None
    try:
        folder = Path(hf_hub_download(name, ADAPTER, revision=revision)).parent
    except (OSError, httpx.HTTPError):  # `locate` will say what is wrong, if anything is
        return None
    if not any(folder.glob("adapter_model.*")):
        if any(HfApi().file_exists(name, each, revision=folder.name) for each in _WEIGHTS):
            return None
        with _explained(name):
            snapshot_download(
                name, revision=folder.name, allow_patterns=["adapter_model.*", *TOKENIZER_FILES], ignore_patterns="*/*"
            )
    return folder, folder.name


def locate_file(name: str, revision: str | None) -> tuple[Path, str | None]:
    """A local file, or OWNER/REPOSITORY/FILE on the hub with its commit."""
    path, parts = Path(name).expanduser(), name.split("/", 2)
    if path.is_file():
        return path.absolute(), None
    if len(parts) < 3 or path.parent.exists() or not _REPOSITORY.fullmatch(repository := "/".join(parts[:2])):
        raise ConfigError(f"{name} does not exist. Give a file's path, or OWNER/REPOSITORY/FILE on the hub.")
    with _explained(repository):
        path = Path(hf_hub_download(repository, parts[2], revision=revision))
    return path, path.parents[parts[2].count("/")].name


def same_model(first: str, second: str) -> bool:
    """By the last part of their names. Models move between owners and disks, and Meta has dropped its prefix."""
    return len({name.rstrip("/").rpartition("/")[2].lower().removeprefix("meta-") for name in (first, second)}) == 1


def check_no_adapter(folder: Path) -> None:
    """transformers adds an adapter to the weights beside it, and no file says whether they hold it already."""
    if not (folder / ADAPTER).is_file():
        return
    merge = "merge it into its base model with PEFT's merge_and_unload(), and save the result in an empty folder."
    if not (folder / "config.json").is_file():
        raise ConfigError(f"{folder} holds an adapter and no whole model. Name a whole model here, or {merge}")
    raise ConfigError(
        f"{folder} holds both a model and an adapter, which would be applied twice if the weights are merged already. "
        f"If they are, use a copy of the folder without {ADAPTER}. If the adapter is not merged, {merge}"
    )


def model_card(name: str, folder: Path, commit: str | None) -> Path:
    """Where the card is, if the model has one that can be had."""
    if commit and not (folder / "README.md").exists():
        with suppress(OSError, httpx.HTTPError):
            hf_hub_download(name, "README.md", revision=commit)
    return folder / "README.md"


def files_of(folder: Path) -> list[Path]:
    """All the files that a library may read as it loads the model in a folder."""
    files = [*folder.glob("*"), *folder.glob("*chat_templates/*"), *folder.glob("[0-9]_*/*")]
    return [file for file in files if file.is_file()]


def local_weights(folder: Path) -> list[Path]:
    """The weight files in a folder; none unless all are there."""
    for whole in _WEIGHTS:
        if (folder / whole).exists():
            return [folder / whole]
        if (index := folder / f"{whole}.index.json").exists():
            files = [folder / shard for shard in _shards(index)]
            return files if all(file.exists() for file in files) else []
    return []


def _shards(index: Path) -> list[str]:
    try:
        shards = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        if any(Path(shard).is_absolute() or ".." in Path(shard).parts for shard in shards):
            raise DataError(f"{index} names a shard outside its folder. Save the model again.")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DataError(f"{index} is not an index of shards. Download or save the model again.") from error
    return shards


def remote_weights(name: str, commit: str) -> dict[str, int]:
    """The weight files on the hub, with their sizes in bytes."""
    with _explained(name):
        files = HfApi().model_info(name, revision=commit, files_metadata=True).siblings or []
    sizes = {file.rfilename: file.size or 0 for file in files}
    for whole in _WEIGHTS:
        if whole in sizes:
            return {whole: sizes[whole]}
        if (index := f"{whole}.index.json") in sizes:
            with _explained(name):
                shards = _shards(Path(hf_hub_download(name, index, revision=commit)))
            if absent := [shard for shard in shards if shard not in sizes]:
                raise ConfigError(f"{name} lacks {absent[0]}, which its {index} names. Choose another model.revision.")
            return {file: sizes[file] for file in (index, *shards)}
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
            "and model.revision; a private model needs `hf auth login` or HF_TOKEN. For a repository of GGUF files, "
            "name one of them, as in OWNER/REPOSITORY/FILE.gguf."
        ) from error
    except (OSError, httpx.HTTPError) as error:
        refusal = next((e for e in (error, error.__cause__) if isinstance(e, HfHubHTTPError)), None)
        if refusal is not None and refusal.response.status_code in (401, 403):
            raise UnavailableError(f"The hub refuses access to {name}. If it is gated, {access}") from error
        raise UnavailableError(
            f"{name} is not in the Hugging Face cache and cannot be downloaded ({type(error).__name__}). "
            "Get it on a machine with a network, or point model.name_or_path at a copy."
        ) from error
