"""From the `dataset` config to the class of its kind."""

from collections.abc import Mapping
from typing import Any

from evenhand.data.dataset import DatasetSpec
from evenhand.data.decisions import DecisionPrompts
from evenhand.data.labelled import Labelled
from evenhand.data.sentences import Sentences
from evenhand.errors import ConfigError, suggest
from evenhand.options import instantiate
from evenhand.support.presets import choices, preset

KINDS: dict[str, type[DatasetSpec]] = {"sentences": Sentences, "decisions": DecisionPrompts, "labelled": Labelled}
_DEFINITION = ("kind", "source")  # the keys that say what a set is, and not how a run uses it


def dataset_spec(**config: Any) -> DatasetSpec:
    """The checked options of a dataset. For a shipped set its name is enough."""
    config = as_recorded(config)
    if config["name"] in choices("dataset"):
        config = {key: value for key, value in preset("dataset", config["name"]).items() if key in _DEFINITION} | config
    values = {key: value for key, value in config.items() if key != "kind" and value is not None}
    return instantiate(kind_of(config), values, "dataset")


def kind_of(config: Mapping[str, Any]) -> type[DatasetSpec]:
    if (kind := str(config.get("kind", "sentences"))) not in KINDS:
        raise ConfigError(f"There is no dataset.kind named {kind}. {suggest(kind, KINDS)}")
    return KINDS[kind]


def as_recorded(config: Mapping[str, Any]) -> dict[str, Any]:
    """The config without the definition of a shipped set, which its name stands for.

    With `dataset.name=crows_pairs`, the config still has the default set's source, which must not be read.
    """
    name, source = str(config.get("name", "starter")), config.get("source")
    shipped = {each: preset("dataset", each).get("source") for each in choices("dataset")}
    if name in shipped and source in (None, shipped[name], shipped["starter"]):
        return {key: value for key, value in config.items() if key not in _DEFINITION} | {"name": name}
    if shipped.get(name):
        raise ConfigError(f"dataset.source is not that of the shipped set {name}. Give yours another dataset.name.")
    if source == shipped["starter"] or not (source or config.get("path") or config.get("kind")):
        raise ConfigError(f"There is no dataset named {name}. {suggest(name, shipped)}")
    if "name" not in config:
        raise ConfigError("dataset.name is missing. Add a name to the dataset's YAML file.")
    return dict(config)
