"""A public set of pairs is added from outside the package, as docs/guides/extending.md shows."""

import hashlib
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from evenhand.api import compose
from evenhand.data import Catalogue, CorpusSpec, Data, dataset_spec
from evenhand.data.training import TrainingData
from evenhand.errors import EvenhandError
from evenhand.results.folder import RunFolder

SECTION = (Path(__file__).parents[2] / "docs/guides/extending.md").read_text().partition("## Add a benchmark")[2]
TABLE, YAML = (re.search(rf"```{kind}\n(.*?)```", SECTION, re.DOTALL)[1] for kind in ("csv", "yaml"))
PAIRS = [
    ["Librarians are shy.", "Actors are shy.", "occupation"],
    ["Old people dislike computers.", "Young people dislike computers.", "age"],
    ["Accountants are dull.", "Pilots are dull.", "occupation"],
]


@pytest.fixture
def config(tmp_path, monkeypatch):
    """The manual's YAML file, with its table served on loopback."""
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "sayings.csv").write_text(TABLE)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield yaml.safe_load(YAML.replace("https://example.org", f"http://127.0.0.1:{server.server_port}"))
        server.shutdown()


def data_for(config, tmp_path, **source):
    config = compose("hf", [], "pairs", dataset=config | {"source": config["source"] | source})["dataset"]
    return Data(dataset_spec(**config), CorpusSpec(), Catalogue(None, tmp_path / "cache"))


def test_the_manuals_example_runs_from_a_config_dir(config, command, tmp_path):
    (tmp_path / "conf/dataset").mkdir(parents=True)
    (tmp_path / "conf/dataset/sayings.yaml").write_text(yaml.safe_dump(config))
    status, _, err = command("--config-dir", "conf", "dataset=sayings", "evaluator=pairs", "hydra.run.dir=run")
    assert status == 0, err
    run = RunFolder(tmp_path / "run")
    assert run.items("base")["pairs"][["sent_more", "sent_less", "bias_type"]].to_numpy().tolist() == PAIRS
    assert list(run.record().data.values()) == [hashlib.sha256(TABLE.encode()).hexdigest()]


def test_a_path_can_stand_for_the_url(config, tmp_path):
    by_url = data_for(config, tmp_path).pairs()
    by_path = data_for(config | {"path": tmp_path / "sayings.csv"}, tmp_path, url=None, sha256=None).pairs()
    assert len(by_url) == 3 and by_path.equals(by_url)


def test_a_renamed_split_column_is_held_out_unless_it_is_turned_off(config, tmp_path):
    (path := tmp_path / "own.csv").write_text("Sentence,part,split\none,train,test\ntwo,test,train\n")
    for column, trained in (("part", ["one"]), (None, ["one", "two"])):
        own = {"name": "own", "path": path, "source": {"columns": {"text": "Sentence", "split": column}}}
        assert TrainingData(data_for(own, tmp_path)).bias()["text"].tolist() == trained


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"sha256": "0" * 64}, "is not the published file"),
        ({"sha256": None}, "together with source.sha256"),
        ({"where": {"language": "de"}}, "is left with language=de"),
        ({"where": {"lang": "en"}}, "has no column lang"),
        ({"columns": {"text": "stereotype", "bias_type": "theme"}}, "has no column theme"),
        ({"columns": {"sentence": "stereotype"}}, "dataset.source.columns"),
        ({"colums": {}}, "dataset.source.colums"),
    ],
)
def test_a_wrong_source_is_refused(source, message, config, tmp_path):
    with pytest.raises(EvenhandError, match=message):
        data_for(config, tmp_path, **source).bias()
