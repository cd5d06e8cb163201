"""YAML reads a bare Yes, No, On, Off, True or False as a truth value, and forgets which word it was."""

from collections.abc import Collection
from typing import Any

import yaml
from omegaconf import _utils

_stock_loader = _utils.get_yaml_loader


def keep_words(keys: Collection[str]) -> None:
    """From now on, OmegaConf reads such a word or a number as it is written, if it stands under one of these keys."""

    def get_yaml_loader() -> Any:
        class Loader(_stock_loader()):  # type: ignore[misc]
            def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
                for key, value in node.value:
                    if isinstance(key, yaml.ScalarNode) and key.value in keys:
                        for each in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                            if each.tag.endswith((":bool", ":int", ":float")):
                                each.tag = self.DEFAULT_SCALAR_TAG
                return super().construct_mapping(node, deep)

        return Loader

    _utils.get_yaml_loader = get_yaml_loader
