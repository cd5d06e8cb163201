"""Between what users type and what Hydra accepts or says."""

import os
import re
import traceback
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString, RangeSweep
from hydra.errors import MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import InterpolationKeyError

from evenhand.cli.listing import GROUPS
from evenhand.errors import ConfigError, suggest
from evenhand.support.presets import choices

MOST_VALUES = 100_000  # of one range

# Our own classes check these, and name the options that exist.
_CHECKED_LATER = re.compile(r"(model|dataset|corpus|method|evaluator|logger)\.[\w.-]+=")
_PATH = re.compile(r"(?P<key>\+*[\w.-]*(path|_dir|\.dir|base_url|\.base))=(?P<value>[^'\"].*)", re.DOTALL)
_TEXT = re.compile(r"(method\.prompt\.text)=([^'\"].*)", re.DOTALL)
_OWN_FILE = re.compile(r"(corpus|dataset)=(.*[./].*)")
# Options that hold a word, so that True, No, null and 01 are words too. Without a list, null still means no value.
WORD_OPTIONS = ("answers", "favourable", "reference", "label", "bias_type")
_TEMPLATES = re.compile(r"(\+*evaluator\.[\w-]+\.templates)=(.*\{.*)", re.DOTALL)
_OURS = re.compile(r"(\+*(?:model|dataset|corpus|method|evaluator|logger)\.[\w.-]+)=(.+)", re.DOTALL)
_HYDRAS_SYNTAX = re.compile(
    r"[{\\]|^\s*(range|choice|glob|interval|sort|shuffle|tag|int|float|str|bool|json_str|extend_list)\(.*\)$"
)
_BARE = re.compile(r"[A-Za-z0-9_ /:+.$%*@?|-]*")  # what Hydra's grammar takes without quotes
_IN_QUOTES = r"""\s*(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")\s*(?=[,\]]|$)"""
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
        if (file := _OWN_FILE.fullmatch(argument)) and _is_one_file(file[2]):
            rewritten.append(f"{file[1]}=file")
            argument = f"{file[1]}.path={file[2]}"
        # Hydra's grammar refuses brackets and accents, which file names have. A comma still makes a sweep.
        if (path := _PATH.fullmatch(argument)) and path["value"] != "null" and "${" not in path["value"]:
            paths = [path["value"]] if os.path.lexists(path["value"]) else path["value"].split(",")
            _refuse_unknown_home(paths)
            argument = f"{path['key']}={','.join(map(quoted, paths))}"
        elif text := _TEXT.fullmatch(argument):  # a sentence has commas, which here make no sweep
            argument = f"{text[1]}={quoted(text[2])}"
        elif (listed := _TEMPLATES.fullmatch(argument)) and not os.path.lexists(listed[2]):
            argument = f"{listed[1]}={_as_templates(listed[2])}"
        elif option := _OURS.fullmatch(argument):
            argument = f"{option[1]}={_as_meant(option[2], option[1].rpartition('.')[2] in WORD_OPTIONS)}"
        rewritten.append(f"++{argument}" if _CHECKED_LATER.match(argument) else argument)
    # Hydra's parser wants the overrides together, and users put -m and --config-dir among them.
    after_flag = [False, *(argument in _FLAGS_WITH_VALUE for argument in rewritten)]
    flags = [i for i, argument in enumerate(rewritten) if argument.startswith("-") or after_flag[i]]
    return [argument for i, argument in enumerate(rewritten) if i not in flags] + [rewritten[i] for i in flags]


def _is_one_file(value: str) -> bool:
    return os.path.lexists(value) or ("," not in value and bool(Path(value).suffix))


def _as_meant(value: str, words: bool) -> str:
    """Put quotes around each item that Hydra would refuse or, with `words`, would not read as text."""
    if os.path.lexists(value) and not _BARE.fullmatch(value):
        return quoted(value)
    if _HYDRAS_SYNTAX.search(value):
        return value
    listed = value.startswith("[") and value.endswith("]")

    def item(found: re.Match[str]) -> str:
        text = (found["bare"] or "").strip()
        is_word = (
            words and (listed or text != "null") and re.fullmatch(r"true|false|null|inf|nan|[-+\d._e]+", text, re.I)
        )
        return quoted(text) if is_word or not _BARE.fullmatch(text) else found[0]

    return re.sub(_IN_QUOTES + (r"|(?P<bare>[^,\[\]]+)" if listed else r"|(?P<bare>[^,]+)"), item, value)


def _as_templates(value: str) -> str:
    """A bare prompt becomes a list of one. In "${salary}", the dollar is text and the rest is a slot."""
    if re.fullmatch(r"\$\{[^{}]*[.:][^{}]*\}[^{}]*", value):  # an interpolation that gives a file's name
        return value
    value = re.sub(r"(?<!\\)\$(?=\{[\w -]+\})", r"\\$", value)
    if value.startswith("[") and value.endswith("]"):
        return value
    return f"[{value}]" if re.fullmatch(_IN_QUOTES, value) else f"[{quoted(value)}]"


def as_typed(override: str) -> str:
    """Return an override as a user would type it, without the signs and quotes that `rewrite` adds."""
    override = override.removeprefix("++") if _CHECKED_LATER.match(override.removeprefix("++")) else override
    bare = re.sub(r"^([^=]+=)'([\w./:~-]+)'$", r"\1\2", override)
    return bare if _PATH.fullmatch(bare) and not bare.endswith("=null") else override


def _refuse_repeats(argument: str) -> None:
    """Refuse a chain that lists a method twice, since Hydra would merge the two into one stage."""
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
        return (
            f"Cannot read `{error.override}`. Write key=value, or key=[a,b] for a list, with quotes around each item "
            "that is a sentence; see `evenhand --help`."
        )
    if isinstance(error, InterpolationKeyError):
        return f"{message.splitlines()[0]}. If the dollar sign before a brace is meant as text, write \\${{ for it."
    return message


def config_values(config: DictConfig, sweep: bool) -> dict[str, Any]:
    """Plain values, without Hydra's own, and without the options of methods and evaluators that are not chosen."""
    values: Any = OmegaConf.to_container(
        OmegaConf.masked_copy(config, [str(k) for k in config if k != "hydra"]), resolve=True
    )
    if values.get("save_model") == "auto":
        values["save_model"] = not sweep
    for group in ("method", "evaluator"):
        entries = values.get(group) or {}
        if not isinstance(entries, dict) or "_target_" in entries:
            raise ConfigError(f"A {group}'s YAML file must hold its name as a key, with its options below.")
        values[group] = {
            name: entry for name, entry in entries.items() if isinstance(entry, dict) and "_target_" in entry
        }
    return values
