"""Every shipped YAML file composes, and gives valid options. No model or data is read."""

import pytest
from hydra import compose, initialize_config_dir
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser

from evenhand.api import compose as compose_in_python
from evenhand.cli.cluster import read_cluster
from evenhand.cli.listing import GROUPS
from evenhand.cli.overrides import config_values, rewrite
from evenhand.component import Evaluator, Method
from evenhand.data import CorpusSpec, dataset_spec
from evenhand.loggers import LoggerSpec
from evenhand.models import ModelSpec
from evenhand.options import instantiate
from evenhand.pipeline.components import components_of
from evenhand.pipeline.plan import _plain_limits
from evenhand.pipeline.settings import Settings
from evenhand.report import check_tables
from evenhand.support.presets import CONF, choices

NEEDED = {"model=hf": "model.name_or_path=mine", "dataset=file": "dataset.path=a", "corpus=file": "corpus.path=a"}
NEEDED["dataset=labelled"] = "dataset.path=a"


def composed(overrides):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return compose("config", rewrite(overrides), return_hydra_config=True)


def build(config):
    settings = instantiate(Settings, config_values(config, sweep=False), "")
    for group, spec in {"model": ModelSpec, "corpus": CorpusSpec, "logger": LoggerSpec}.items():
        instantiate(spec, getattr(settings, group), group)
    dataset_spec(**settings.dataset)
    check_tables(settings.tables)
    if settings.cluster:
        read_cluster(settings.cluster)
    return (
        components_of("method", settings.method, Method)[1]
        | components_of("evaluator", _plain_limits(settings.evaluator or {})[0], Evaluator)[1]
    )


@pytest.mark.parametrize("choice", [f"{group}={name}" for group in GROUPS for name in choices(group)])
def test_a_choice_builds(choice):
    overrides, (group, _, name) = [choice, *filter(None, [NEEDED.get(choice)])], choice.partition("=")
    config = composed(overrides)
    components = build(config)
    assert config.hydra.runtime.choices[group] == name or name in components
    # Each value of a sweep once, and not their whole product.
    for key, values in (config.hydra.sweeper.get("params") or {}).items():
        parsed = OverridesParser.create().parse_overrides(rewrite([f"{key}={values}"]))
        for each in BasicSweeper.split_arguments(parsed, None)[0] if key not in ("seed", "model") else ():
            assert build(composed([*overrides, *each]))


@pytest.mark.parametrize(
    ("group", "name"),
    [
        (group, name)
        for group in ("model", "dataset", "corpus", "method", "evaluator", "logger")
        for name in choices(group)
    ],
)
def test_python_composes_what_the_command_line_does(group, name):
    chosen = {"model": "smollm2_135m", "method": [], "evaluator": None} | {group: name}
    values = compose_in_python(chosen.pop("model"), chosen.pop("method"), chosen.pop("evaluator"), **chosen)
    assert values | {"save_model": True} == config_values(composed([f"{group}={name}"]), sweep=False)
