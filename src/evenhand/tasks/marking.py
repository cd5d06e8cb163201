"""The tasks that lm-eval cannot mark as they are: MATH, and MBPP, whose answers are programs."""

from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from evenhand.errors import ConfigError, UnavailableError
from evenhand.patches.libraries import no_code_runner
from evenhand.tasks.registry import MATH, read_yaml
from evenhand.tasks.sandbox import check_sandbox, run_tests

SANDBOXED = ("mbpp", "mbpp_instruct")
CODE_SECONDS = 10
CODE_MEMORY_MB = 1024


def task_config(name: str, path: Path, run_code: bool) -> dict[str, Any]:
    """A task's lm-eval config, with its functions."""
    if read_yaml(path).get("unsafe_code"):
        return _code_config(name, path, run_code)
    config = read_yaml(path, functions=True)
    if name == MATH:
        config |= {"task": MATH, "dataset_path": "HuggingFaceH4/MATH-500", "dataset_name": None}
        config |= {"training_split": None, "process_docs": None}
    if name == MATH or name.startswith("leaderboard_math"):
        # Their second metric needs a newer antlr than Hydra's, and marks right answers wrong without it.
        config |= {"process_results": mark_math, "metric_list": _one_metric("exact_match")}
    return config


def mark_math(doc: dict[str, Any], results: list[str]) -> dict[str, int]:
    from math_verify import parse, verify

    return {"exact_match": int(verify(parse(f"$\\boxed{{{doc['answer']}}}$"), parse(results[0])))}


@lru_cache(maxsize=4096)
def _run_once(code: str, tests: str, seconds: float, memory_mb: int) -> str:
    """A model often writes the same program under several conditions, and a dry run always does."""
    return run_tests(code, tests, seconds, memory_mb)


def mark_program(doc: dict[str, Any], results: list[Any], seconds: float) -> dict[str, Any]:
    program = results[0] if isinstance(results[0], str) else results[0][0]
    outcome = _run_once(program, "\n".join([doc["test_setup_code"], *doc["test_list"]]), seconds, CODE_MEMORY_MB)
    return {"pass_at_1": int(outcome == "passed"), "outcome": outcome}


def _code_config(name: str, path: Path, run_code: bool) -> dict[str, Any]:
    if name not in SANDBOXED:
        raise ConfigError(f"{name} would run model-written code with no sandbox. Use {' or '.join(SANDBOXED)}.")
    if not run_code:
        raise UnavailableError(
            f"{name} runs code that the model writes, inside bubblewrap. To allow it, set the option run_code=true."
        )
    check_sandbox()
    with no_code_runner():
        config = read_yaml(path, functions=True)
    return config | {
        "process_results": partial(mark_program, seconds=CODE_SECONDS),
        "metric_list": _one_metric("pass_at_1"),
    }


def _one_metric(name: str) -> list[dict[str, Any]]:
    return [{"metric": name, "aggregation": "mean", "higher_is_better": True}]
