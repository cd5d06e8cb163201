import importlib
import re
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

from evenhand.results import sources

# They fetch, configure, draw or log, or read a file into values that a key holds.
PLUMBING = {
    *("filelock", "httpx", "huggingface-hub", "hydra-core", "hydra-submitit-launcher", "matplotlib", "omegaconf"),
    *("openai", "openpyxl", "pillow", "platformdirs", "pooch", "protobuf", "pydantic", "pyyaml", "rich", "tqdm"),
    *("tabulate", "wandb", "xxhash"),
}


def test_every_file_of_the_package_is_in_the_key_unless_it_only_reports(tmp_path, monkeypatch):
    copy = shutil.copytree(sources._ROOT, tmp_path / "evenhand", ignore=shutil.ignore_patterns("__pycache__"))
    before = sources.computing_code()
    monkeypatch.setattr(sources, "_ROOT", copy)
    assert sources.computing_code() == before  # wherever it is installed

    def counts(name):
        with (copy / name).open("a") as file:
            file.write("\n# edited")
        nonlocal before
        earlier, before = before, sources.computing_code()
        return before != earlier

    computing = ["prompting/decisions.py", "methods/equalize/losses.py", "methods/editing/solvers.py", "component.py"]
    computing += ["data/lists/group_words.csv", "data/pins.toml", "stats/new.py", "pipeline/stages.py"]
    assert [name for name in computing if not counts(name)] == []
    others = ["report/plots.py", "loggers/spec.py", "data/lists/README.md", "prompting/.decisions.py.swp"]
    assert [name for name in others if counts(name)] == []


def test_every_dependency_that_computes_has_its_version_in_the_key():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    needed = [*project["dependencies"], *project["optional-dependencies"]["quantize"]]
    assert {re.match(r"[\w-]+", each)[0] for each in needed} - PLUMBING <= set(sources._LIBRARIES)


def made_with(enclosed=1, default=1, keyword=1):
    class Own:
        def apply(self, factor=default, *, shift=keyword):
            return enclosed * factor + shift

    return Own


@pytest.mark.parametrize("changed", ["enclosed", "default", "keyword"])
def test_a_value_that_a_users_class_holds_outside_its_code_changes_its_hash(changed):
    first, again, other = map(sources.source_of, (made_with(), made_with(), made_with(**{changed: 2})))
    assert first == again != other


@pytest.mark.parametrize("in_a_file", [True, False], ids=["file", "notebook"])
def test_a_users_class_is_hashed_with_all_that_it_imports(in_a_file, tmp_path, monkeypatch):
    text = "class Own:\n  def apply(self):\n    from own_package.inner import part\n    import yaml"
    imported = {"own_package/__init__.py": "", "own_package/inner/part.py": "from .. import deep"}
    imported |= {"own_package/deep.py": ""}
    (tmp_path / "own_package" / "inner").mkdir(parents=True)
    for name, content in (imported | {"own_class.py": text, "own_package/unused.py": ""}).items():
        (tmp_path / name).write_text(content)
    monkeypatch.syspath_prepend(tmp_path)
    exec(text, cell := {"__name__": "__main__"})
    own = importlib.import_module("own_class").Own if in_a_file else cell["Own"]
    hashes = [sources.source_of(own)]
    (tmp_path / "own_package" / "unused.py").write_text("# edited")
    assert sources.source_of(own) == hashes[0]
    for name, content in imported.items():
        (tmp_path / name).write_text(f"{content}\n# edited")
        hashes.append(sources.source_of(own))
    sources._versions_behind.cache_clear()
    with monkeypatch.context() as patch:
        patch.setattr(sources, "_version", lambda name: {"PyYAML": "99"}.get(name))
        hashes.append(sources.source_of(own))
        sources._versions_behind.cache_clear()
    sys.modules.pop("own_class", None)
    assert len(set(hashes)) == len(imported) + 2
