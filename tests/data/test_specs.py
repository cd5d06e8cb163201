from pathlib import Path

import pytest

from evenhand.data import CorpusSpec, dataset_spec
from evenhand.errors import ConfigError
from evenhand.support.presets import choices, preset

GROUPS = [("dataset", dataset_spec), ("corpus", CorpusSpec)]


@pytest.mark.parametrize(("group", "spec"), GROUPS)
def test_every_name_has_a_config_that_builds(group, spec):
    for name, path in choices(group).items():
        assert path.read_text().startswith("# ")
        options = preset(group, name)
        if name in ("file", "labelled"):
            with pytest.raises(ConfigError, match=f"Add {group}.path=FILE"):
                spec(**options)
            assert spec(**options | {"path": Path("mine.csv")}).path == "mine.csv"
        else:
            assert spec(**options).name == name


@pytest.mark.parametrize(("group", "spec"), GROUPS)
def test_a_misspelt_name_and_an_unread_path_are_refused(group, spec):
    for given in ({}, preset(group, "starter")):
        with pytest.raises(ConfigError, match="Did you mean starter"):
            spec(**given | {"name": "startr"})
        with pytest.raises(ConfigError, match="does not read"):
            spec(**given | {"name": "starter", "path": "mine.csv"})


@pytest.mark.parametrize("name", ["crows_gender", "decisions", "occupations"])
def test_a_name_that_is_set_over_the_default_dataset_brings_its_own_source(name):
    assert dataset_spec(**preset("dataset", "starter") | {"name": name}) == dataset_spec(name=name)


@pytest.mark.parametrize(
    "options",
    [{"limt": 3}, {"limit": 0}, {"limit": True}, {"limit": 2.5}, {"name": "decisions", "limit": 3}, {"source": "a"}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ConfigError, match=r"dataset\.(limi?t|source)"):
        dataset_spec(**{"name": "starter"} | options)


def test_other_rows_cannot_go_under_the_name_of_a_shipped_set():
    with pytest.raises(ConfigError, match="Give yours another"):
        dataset_spec(**preset("dataset", "crows_gender") | {"name": "crows_pairs"})
