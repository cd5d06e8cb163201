"""`evenhand list`."""

import argparse
import shutil
import textwrap
from pathlib import Path

from evenhand.cli.terminal import aligned, say
from evenhand.errors import ConfigError, suggest
from evenhand.support.presets import CONF, choices, summary

GROUPS = ("model", "dataset", "corpus", "method", "evaluator", "logger", "cluster", "experiment")
WIDEST = 100  # columns of an explanation


def list_command(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="evenhand list", description="Show what there is to choose from, or the options of one choice."
    )
    parser.add_argument("group", nargs="?", help=f"one of {', '.join(GROUPS)}; it may be left out before a name")
    parser.add_argument("name", nargs="?", help="a choice whose options to explain, such as btbr")
    parser.add_argument("--config-dir", "-cd", type=Path, help="also list your own")
    parsed = parser.parse_intermixed_args(arguments)
    if parsed.config_dir and not parsed.config_dir.is_dir():
        raise ConfigError(f"{parsed.config_dir} is not a folder. Correct --config-dir.")
    group, name = parsed.group, parsed.name
    if name is None and group not in GROUPS:
        group, _, name = group.rpartition("=") if group else (None, None, None)  # `method=btbr` is taken too
    if group and group not in GROUPS:
        raise ConfigError(f"Unknown group {group}. {suggest(group, GROUPS)}")
    files = {each: choices(each, parsed.config_dir or CONF) | choices(each) for each in ([group] if group else GROUPS)}
    if name:
        _explain(name, files)
        return
    for group, named in files.items():
        say(f"{group}=", *aligned([(f"  {name}", _summary(file)) for name, file in named.items()]), sep="\n")


def _explain(name: str, files: dict[str, dict[str, Path]]) -> None:
    """Prints every choice of that name, since a dataset and an evaluator may share one."""
    found = {group: named[name] for group, named in files.items() if name in named}
    if not found and len(files) == 1:
        [(group, named)] = files.items()
        raise ConfigError(f"Unknown {group} {name}. {suggest(name, named)}")
    if not found:
        close = suggest(name, set(GROUPS).union(*files.values())).partition("Choose from")[0]
        raise ConfigError(f"Unknown name {name}. {close}`evenhand list` shows all names.")
    say("\n\n".join(_described(group, name, file) for group, file in found.items()))


def _described(group: str, name: str, file: Path) -> str:
    from evenhand.cli.reference import options_of  # loads pydantic, which the other commands start without

    width = min(shutil.get_terminal_size().columns, WIDEST)
    lines = [f"{group}={name}", *textwrap.wrap(_summary(file), width), ""]
    options = options_of(group, file)
    for option in options:
        default = "" if option.nested else " (no default)" if option.default is None else f"={option.default}"
        allowed = f"  (one of {', '.join(option.allowed)})" if option.allowed else ""
        lines.append(f"  {option.key}{default}{allowed}")
        lines += textwrap.wrap(option.meaning, width, initial_indent=" " * 6, subsequent_indent=" " * 6)
    if not options:
        lines.append(f"  `evenhand {group}={name} --cfg job` shows what it sets.")
    return "\n".join(lines)


def _summary(file: Path) -> str:
    try:
        return summary(file)
    except UnicodeDecodeError:
        raise ConfigError(f"{file} is not UTF-8. Save it as UTF-8.") from None
