"""From a name to the YAML files of lm-eval's tasks."""

import functools
from collections.abc import Iterator
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from evenhand.errors import ConfigError

# lm-eval has no MATH task that marks rightly beside Hydra's antlr, so `math` is made from this one.
MATH = "math"
_MATH_TEMPLATE = "leaderboard/math/math_algebra.yaml"


def read_yaml(path: Path, functions: bool = False) -> dict[str, Any]:
    from lm_eval.tasks._yaml_loader import load_yaml

    return dict(load_yaml(path, resolve_func=functions))


def find_tasks(name: str) -> dict[str, Path]:
    """The tasks that a name stands for: a task, a group or tag of them, or a user's own YAML file."""
    if name == MATH:
        return {MATH: _stock_folder() / _MATH_TEMPLATE}
    if name.isidentifier() and (own := Path(__file__).with_name("own") / f"{name}.yaml").exists():
        return {name: own}
    if name.endswith((".yaml", ".yml")):
        try:
            return {str(read_yaml(Path(name))["task"]): Path(name)}
        except Exception as error:
            raise ConfigError(f"{name} is not the YAML file of an lm-eval task: {error!r}") from error
    # The whole index takes ten seconds to build, and most files are named after their task.
    for path in _stock_folder().glob(f"{name.partition('_')[0]}*/**/*.yaml") if name.isidentifier() else ():
        if path.stem == name and read_yaml(path).get("task") == name:
            return {name: path}
    if name not in _index():
        close = get_close_matches(name, _index(), n=3)
        raise ConfigError(f"lm-eval has no task {name}." + (f" Did you mean {', '.join(close)}?" if close else ""))
    return dict(_leaves(name))


def _stock_folder() -> Path:
    spec = find_spec("lm_eval")
    assert spec and spec.origin
    return Path(spec.origin).parent / "tasks"


@functools.cache
def _index() -> dict[str, Any]:
    from lm_eval.tasks import TaskManager

    return dict(TaskManager().task_index)


def _leaves(member: Any) -> Iterator[tuple[str, Path]]:
    if isinstance(member, dict):
        if set(member) - {"group", "task", "group_alias", "task_alias", "aggregate_metric_list", "metadata"}:
            raise ConfigError("This group of lm-eval changes the settings of its tasks. Name the tasks themselves.")
        yield from _leaves(member.get("task", member.get("group")))
    elif isinstance(member, list):
        for each in member:
            yield from _leaves(each)
    elif (entry := _index()[member]).kind.name == "TAG":
        yield from _leaves(sorted(entry.tags))
    elif entry.kind.name == "GROUP":
        yield from _leaves(entry.cfg["task"])
    else:
        yield member, entry.yaml_path
