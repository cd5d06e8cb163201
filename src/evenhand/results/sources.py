"""Hashes of the code behind a result, for cache keys."""

import ast
import dis
import inspect
import platform
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import PackageNotFoundError, packages_distributions, version
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from evenhand.support.hashing import checksum, digest

_ROOT = Path(__file__).resolve().parents[1]
_REPORTING = ("report", "loggers")  # the packages that only show figures
_NO_CODE = ("__pycache__", "conf", "README.md")  # a wheel's conf/ has only defaults, which a key holds as options
_LIBRARIES = (
    *("evenhand", "torch", "transformers", "tokenizers", "peft", "numpy", "scipy", "pandas", "accelerate"),
    *("llmcompressor", "compressed-tensors", "bitsandbytes", "safetensors", "gguf", "sentencepiece", "jinja2"),
    *("datasets", "pyarrow", "wordfreq", "regex", "sentence-transformers"),
    # lm-eval's tasks, and what marks their answers
    *("lm-eval", "math-verify", "latex2sympy2-extended", "sympy", "scikit-learn", "sacrebleu", "rouge-score", "nltk"),
)


@cache
def _version(library: str) -> str | None:
    """A library's version, or None. It is read only once, since the library is imported only once."""
    with suppress(PackageNotFoundError):
        return version(library)
    return None


def library_versions() -> dict[str, str]:
    """The versions of Python, and of the installed libraries that can change a figure."""
    return {"python": platform.python_version()} | {name: found for name in _LIBRARIES if (found := _version(name))}


def _files(paths: Iterable[Path]) -> dict[str, Any]:
    """Checksums by name, down through folders. Editors' hidden files and backups are left out."""
    return {
        path.name: _files(path.iterdir()) if path.is_dir() else checksum(path)
        for path in paths
        if path.name not in _NO_CODE and not path.name.startswith(".") and not path.name.endswith("~")
    }


def _computing_files() -> str:
    return digest(_files(path for path in _ROOT.iterdir() if path.name not in _REPORTING))


_AS_IMPORTED = _computing_files()


def computing_code() -> str:
    """The libraries' versions, and all of evenhand's code and word lists but what only reports.

    After an edit, a process that is still running has some modules as they were and some as they are, so both count.
    """
    return digest(library_versions(), _AS_IMPORTED, _computing_files())


@cache
def reporting_code() -> str:
    return digest(_files(_ROOT / name for name in _REPORTING))


def is_shipped(cls: type) -> bool:
    return _package(cls.__module__) == "evenhand"


def source_of(cls: type) -> str:
    """What a user's class adds to `computing_code`: its files, the user's files that they import, and their libraries.

    A notebook's class has no file, and an imported file may have been edited since, so the code in memory counts too.
    """
    if is_shipped(cls):
        return ""
    loaded = _Loaded(cls)
    in_memory = loaded.describe(cls)
    waiting = [*loaded.modules, *(each.__module__ for each in cls.__mro__)]
    seen: set[str] = set()
    files, libraries = set(), set()
    while waiting:
        # Importing a module also runs the packages above it.
        for name in set(accumulate(waiting.pop().split("."), "{}.{}".format)) - seen:
            seen.add(name)
            if not _is_own(name, cls):
                libraries.add(_package(name))
            elif file := _file(name):
                files.add(file)
                waiting += _imports(file, name)
    others = libraries - sys.stdlib_module_names - {"", "evenhand"}
    versions = {name: found for name in others if (found := _versions_behind(name))}
    return digest(sorted(map(checksum, files)), versions, in_memory)


def source_of_network(classes: Iterable[type]) -> list[str]:
    """The code of those layers of a model in memory that come from none of the known libraries."""
    known = {name.replace("-", "_") for name in _LIBRARIES}
    return sorted(source_of(cls) for cls in set(classes) if _package(cls.__module__) not in known)


def place_of(function: Any) -> list[str]:
    """Where a function stands, which tells it from the others in the same code."""
    while isinstance(function, partial):
        function = function.func
    return [function.__module__ or "", function.__code__.co_qualname, str(function.__code__.co_firstlineno)]


@cache
def _versions_behind(package: str) -> list[str | None]:
    """The versions of what provides a package. Only those with another name, such as sklearn, need a slow search."""
    if found := _version(package):
        return [found]
    return [_version(name) for name in sorted(_distributions().get(package, ()))]


_distributions = cache(packages_distributions)


def _package(module: str) -> str:
    return module.partition(".")[0]


def _is_own(module: str | None, component: type) -> bool:
    """Whether a module is in the component's package, or is otherwise not that of an installed library."""
    package = _package(module or "builtins")
    if package in ("", "evenhand") or package in sys.stdlib_module_names:
        return False
    if package in (_package(component.__module__), "__main__"):
        return True
    file = _file(module or "")
    return file is not None and not {"site-packages", "dist-packages"} & set(file.parts)


def _file(module: str) -> Path | None:
    """A module's source file, found without importing anything."""
    origin = vars(sys.modules[module]).get("__file__") if sys.modules.get(module) else None
    if module not in sys.modules:
        folders: list[str] | None = None
        for part in module.split("."):
            if (spec := _spec(part, folders)) is None:
                return None
            origin, folders = spec.origin, list(spec.submodule_search_locations or ())
    return Path(origin) if origin and origin.endswith(".py") and Path(origin).is_file() else None


def _spec(name: str, folders: list[str] | None) -> ModuleSpec | None:
    """Find a module. A top-level one goes through every finder, since an editable install may have its own."""
    with suppress(ValueError, KeyError):  # a module or a namespace that was made in memory
        return find_spec(name) if folders is None else PathFinder.find_spec(name, folders)
    return None


def _imports(file: Path, module: str) -> Iterator[str]:
    """Yield every name that may be a module which the file imports, also inside a function."""
    parents = module.split(".") if file.stem == "__init__" else module.split(".")[:-1]
    with suppress(SyntaxError, ValueError):  # a file in the middle of an edit
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                start = parents[: len(parents) + 1 - node.level] if node.level else []
                source = ".".join([*start, *filter(None, [node.module])])
                yield from (source, *(f"{source}.{alias.name}" for alias in node.names))


class _Loaded:
    """Describes a class in memory: its code, and the user's functions and values to which that refers."""

    def __init__(self, component: type) -> None:
        self.is_own = partial(_is_own, component=component)
        self.seen: dict[int, Any] = {}
        self.modules: set[str] = set()  # all that may name a module which the described code uses

    def describe(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            return repr(value)
        if isinstance(value, tuple):
            return [self.describe(each) for each in value]
        if isinstance(value, set | frozenset):
            return sorted(digest(self.describe(each)) for each in value)
        if id(value) in self.seen:
            return None
        self.seen[id(value)] = value  # held, so that no other object takes its id
        if isinstance(value, list | dict):
            return self.describe(tuple(value.items() if isinstance(value, dict) else value))
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        elif isinstance(value, FunctionType | type):
            self.modules.add(value.__module__ or "")
        if isinstance(value, CodeType):
            imported = [each.argval for each in dis.get_instructions(value) if each.opname == "IMPORT_NAME"]
            self.modules.update(f"{module}.{name}" for module in imported for name in value.co_names)
            return [value.co_code.hex(), value.co_names, self.describe(value.co_consts)]
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, staticmethod | classmethod | property):
            return self.describe(value.fget if isinstance(value, property) else value.__func__)
        if isinstance(value, type):
            members = [each for cls in value.__mro__ if self.is_own(cls.__module__) for each in vars(cls).items()]
            written = [(name, each) for name, each in members if name[:2] != "__" or isinstance(each, FunctionType)]
            return [value.__qualname__, self.describe(tuple(written))]
        if isinstance(value, np.ndarray | np.generic) or _package(type(value).__module__) == "torch":
            return digest(repr(value.tolist())) if hasattr(value, "tolist") else type(value).__qualname__
        return type(value).__qualname__

    def _function(self, function: FunctionType) -> Any:
        if not self.is_own(function.__globals__.get("__name__")):
            return [function.__qualname__, self.describe(getattr(function, "__wrapped__", None))]
        names = sorted(_names(function.__code__))
        used = [function.__globals__.get(name) for name in names]
        for module in [each for each in used if isinstance(each, ModuleType) and self.is_own(each.__name__)]:
            used += [vars(module).get(name) for name in names]
        closed = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                closed.append(cell.cell_contents)
        return self.describe((function.__code__, function.__defaults__, function.__kwdefaults__, *used, *closed))


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(each) for each in code.co_consts if inspect.iscode(each)))
