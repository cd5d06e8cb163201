from pathlib import Path

import pytest
from omegaconf import OmegaConf
from pydantic import ValidationError

from evenhand.data import CorpusSpec, DatasetSpec
from evenhand.data.specs import CORPORA, DATASETS
from evenhand.errors import ConfigError

CONF = Path(__file__).parents[2] / "conf"
GROUPS = [("dataset", DatasetSpec, DATASETS), ("corpus", CorpusSpec, CORPORA)]


@pytest.mark.parametrize(("group", "spec", "names"), GROUPS)
def test_every_name_has_a_config_that_builds(group, spec, names):
    for name in names:
        path = CONF / group / f"{name}.yaml"
        assert path.read_text().startswith("# ")
        options = dict(OmegaConf.load(path))
        if name == "file":
            with pytest.raises(ConfigError, match=f"Add {group}.path=FILE"):
                spec(**options)
            assert spec(**options | {"path": Path("mine.csv")}).path == "mine.csv"
        else:
            assert spec(**options).name == name


@pytest.mark.parametrize("spec", [DatasetSpec, CorpusSpec])
def test_a_misspelt_name_and_an_unread_path_are_refused(spec):
    with pytest.raises(ConfigError, match="Did you mean starter"):
        spec(name="startr")
    with pytest.raises(ConfigError, match="does not read"):
        spec(name="starter", path="mine.csv")


@pytest.mark.parametrize("options", [{"limt": 3}, {"limit": 0}, {"limit": True}, {"limit": 2.5}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValidationError):
        DatasetSpec(**options)
