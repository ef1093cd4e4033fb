"""What all parts of a sweep file need: text, paths, keys, and a user's own code."""

import contextlib
import importlib
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import cloudpickle

from jaxvdbe.core.checks import choose

MAX_TEXT = 2**24


@contextlib.contextmanager
def within(place: object) -> Iterator[None]:
    """Put the place in front of a refusal's message."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            content = file.read(MAX_TEXT + 1)
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text: save it with that encoding") from None
    if len(content) > MAX_TEXT:
        raise ValueError(f"it is past the limit of {MAX_TEXT:,} characters")
    return content


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{name} must be text in quotes, got {value!r}")
    return value.strip()


def path_from(folder: Path, name: str, value: Any) -> Path:
    """Relative to the sweep file's folder, with slashes of either kind."""
    return folder / Path(PureWindowsPath(text(name, value)).as_posix()).expanduser()


def with_keys(table: Any, known: Iterable[str], required: Iterable[str] = ()) -> dict[str, Any]:
    """A TOML table under the proper spellings of its keys."""
    if not isinstance(table, dict):
        raise ValueError(f"expected a table of keys and values, got {table!r}")
    known, found = list(known), {}
    for key, value in table.items():
        if (name := choose(key, known, "key")) in found:
            raise ValueError(f"{name} is given twice")
        found[name] = value
    for name in required:
        if name not in found:
            raise ValueError(f"{name} is missing")
    return found


def take(table: dict[str, Any], name: str) -> Any:
    """Remove a key in any letter case, and return its value or None."""
    return next((table.pop(key) for key in list(table) if key.casefold() == name), None)


def arguments_for(function: Callable[..., Any], table: dict[str, Any], skip: int = 0) -> Any:
    """The table as keyword arguments, after the first `skip` parameters."""
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return table
    required = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
    return with_keys(table, [parameter.name for parameter in parameters], required)


def users_code(folder: Path, reference: str) -> Callable[..., Any]:
    """Import `module:name`, looking beside the sweep file first. This runs the module's code."""
    module_name, _, name = reference.rpartition(":")
    before, writes_bytecode = set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, str(folder.absolute()))
    sys.dont_write_bytecode = True
    try:
        module = importlib.import_module(module_name.removesuffix(".py"))
    except Exception as error:
        raise ValueError(f"cannot import {module_name}: {type(error).__name__}: {error}") from None
    finally:
        sys.dont_write_bytecode = writes_bytecode
    for new in set(sys.modules) - before:  # A cluster's workers cannot read this folder.
        if (folder / new.partition(".")[0]).is_dir() or (folder / f"{new}.py").exists():
            cloudpickle.register_pickle_by_value(sys.modules[new])
    names = [name for name, value in vars(module).items() if callable(value)]
    return getattr(module, choose(name, names, f"name in {module_name}"))


def call(function: Callable[..., Any], table: dict[str, Any]) -> Any:
    """Whatever a user's constructor raises becomes a refusal."""
    try:
        return function(**table)
    except (ValueError, OSError):
        raise
    except Exception as error:
        raise ValueError(f"{function.__name__} raised {type(error).__name__}: {error}") from None
