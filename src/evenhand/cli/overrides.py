"""Between what users type and what Hydra accepts or says."""

import re
import traceback
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString, RangeSweep
from hydra.errors import MissingConfigException, OverrideParseException

from evenhand.cli.listing import GROUPS
from evenhand.errors import ConfigError, suggest
from evenhand.support.presets import choices

MOST_VALUES = 100_000  # of one range

# Our own classes check these, and name the options that exist.
_CHECKED_LATER = re.compile(r"(model|dataset|corpus|method|evaluator|logger)\.[\w.-]+=")
_PATH = re.compile(r"(?P<key>\+*[\w.-]*(path|_dir|\.dir|base_url|\.base))=(?P<value>[^'\"].*)", re.DOTALL)
_TEXT = re.compile(r"(method\.prompt\.text)=([^'\"].*)", re.DOTALL)
_OWN_FILE = re.compile(r"(corpus|dataset)=([^,]*[./][^,]*)")
_FLAGS_WITH_VALUE = {"--cfg", "-c", "--package", "-p", "--info", "-i"} | {
    *("--config-dir", "-cd", "--config-path", "-cp", "--config-name", "-cn")
}
_OPTION = re.compile(r"\+*(method|evaluator)\.([\w-]+)([.=])")


def quoted(value: object) -> str:
    return QuotedString(str(value), Quote.single).with_quotes()


def rewrite(arguments: Sequence[str]) -> list[str]:
    rewritten = []
    for argument in arguments:
        _refuse_repeats(argument)
        _refuse_no_name(argument)
        _refuse_bad_range(argument)
        if (file := _OWN_FILE.fullmatch(argument)) and (Path(file[2]).suffix or Path(file[2]).exists()):
            rewritten.append(f"{file[1]}=file")
            argument = f"{file[1]}.path={file[2]}"
        # Hydra's grammar refuses brackets and accents, which file names have. A comma still makes a sweep.
        if (path := _PATH.fullmatch(argument)) and path["value"] != "null" and "${" not in path["value"]:
            _refuse_unknown_home(path["value"].split(","))
            argument = f"{path['key']}={','.join(map(quoted, path['value'].split(',')))}"
        if text := _TEXT.fullmatch(argument):  # a sentence has commas, which here make no sweep
            argument = f"{text[1]}={quoted(text[2])}"
        rewritten.append(f"++{argument}" if _CHECKED_LATER.match(argument) else argument)
    # Hydra's parser wants the overrides together, and users put -m and --config-dir among them.
    after_flag = [False, *(argument in _FLAGS_WITH_VALUE for argument in rewritten)]
    flags = [i for i, argument in enumerate(rewritten) if argument.startswith("-") or after_flag[i]]
    return [argument for i, argument in enumerate(rewritten) if i not in flags] + [rewritten[i] for i in flags]


def as_typed(override: str) -> str:
    """Without the signs and quotes that `rewrite` would add again."""
    override = override.removeprefix("++") if _CHECKED_LATER.match(override.removeprefix("++")) else override
    bare = re.sub(r"^([^=]+=)'([\w./:~-]+)'$", r"\1\2", override)
    return bare if _PATH.fullmatch(bare) and not bare.endswith("=null") else override


def _refuse_repeats(argument: str) -> None:
    """Hydra would merge them into one stage."""
    for chain in re.findall(r"\[(.*?)]", argument) if argument.startswith("method=") else ():
        names = [name.strip() for name in chain.split(",")]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ConfigError(f"The method {repeated[0]} is listed twice. List it once.")


def _refuse_no_name(argument: str) -> None:
    group, _, value = argument.lstrip("+").partition("=")
    if group in GROUPS and "null" in re.split(r"[\s,\[\]]+", value.lower()):
        advice = f"Write {group}=none" if "none" in choices(group) else f"Leave {group} out for the default"
        raise ConfigError(f"{argument} names no {group}. {advice}, or choose from `evenhand list {group}`.")


def _refuse_unknown_home(paths: list[str]) -> None:
    for path in paths:
        try:
            Path(path).expanduser()
        except RuntimeError:
            raise ConfigError(f"{path} starts with a home folder that does not exist. Write the whole path.") from None


def _refuse_bad_range(argument: str) -> None:
    if not re.match(r"[^-=][^=]*=\s*range\(", argument):
        return
    sweep = OverridesParser.create().parse_override(argument).value()
    if isinstance(sweep, RangeSweep):
        count = ((sweep.stop or 0) - (sweep.start or 0)) / sweep.step if sweep.step else 0
        if not count > 0:
            raise ConfigError(f"{argument} gives no values. Write range(FIRST,END), as in range(0,3) for 0, 1 and 2.")
        if count > MOST_VALUES:
            raise ConfigError(f"{argument} gives over {MOST_VALUES:,} values, each of them a job. Narrow it.")


def check_options_apply(overrides: Iterable[str], configs: Sequence[dict[str, Any]]) -> None:
    """Refuse an option of a method or evaluator that none of the jobs uses."""
    for group, name, sign in (found.groups() for override in overrides if (found := _OPTION.match(override))):
        if sign == "=" and not any(name in config[group] for config in configs):
            raise ConfigError(f"{group}.{name} holds options. Write {group}={name} {group}.{name}.OPTION=VALUE.")
        if not any("_target_" in ((config.get(group) or {}).get(name) or {}) for config in configs):
            raise ConfigError(f"{group}.{name} has options set but is not chosen. Add {group}={name}, or remove them.")


def is_hydras(error: BaseException) -> bool:
    """Whether Hydra failed on its arguments or on a YAML file. It raises Python's own errors for many of those."""
    places = [
        (frame.f_globals.get("__name__", ""), frame.f_code.co_name)
        for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    return places[-1][0].startswith("hydra.") or ("hydra._internal.config_loader_impl", "load_configuration") in places


def explain(error: Exception) -> str:
    message = str(error).strip()
    if isinstance(error, MissingConfigException) and error.missing_cfg_file and error.options:
        group, _, name = error.missing_cfg_file.rpartition("/")
        return f"Unknown {group} {name}. {suggest(name, error.options)}"
    if unknown := re.match(r"Could not override '(.+?)'\.", message):
        return f"Unknown option {unknown[1]}. `evenhand --help` shows the options."
    if isinstance(error, OverrideParseException):
        return f"Cannot read `{error.override}`. Write key=value, or key=[a,b] for a list; see `evenhand --help`."
    return message
