"""What all parts of a sweep file need: paths, keys, and a user's own code."""

import importlib
import inspect
import sys
from collections.abc import Callable, Iterable
from pathlib import Path, PureWindowsPath
from typing import Any

from jaxvdbe.core.checks import choose
from jaxvdbe.core.errors import Refusal, asking_users_code


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise Refusal(f"{name} must be text in quotes, got {value!r}")
    return value.strip()


def path_from(folder: Path, name: str, value: Any) -> Path:
    """Relative to the sweep file's folder, with slashes of either kind."""
    return folder / Path(PureWindowsPath(text(name, value)).as_posix()).expanduser()


def with_keys(table: Any, known: Iterable[str], required: Iterable[str] = ()) -> dict[str, Any]:
    """A TOML table under the proper spellings of its keys."""
    if not isinstance(table, dict):
        raise Refusal(f"expected a table of keys and values, got {table!r}")
    known, found = list(known), {}
    for key, value in table.items():
        if (name := choose(key, known, "key")) in found:
            raise Refusal(f"{name} is given twice")
        found[name] = value
    for name in required:
        if name not in found:
            raise Refusal(f"{name} is missing")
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
    module_name, writes_bytecode = module_name.removesuffix(".py"), sys.dont_write_bytecode
    if not all(map(str.isidentifier, module_name.split("."))):
        raise Refusal(f"write your own code as module:name, not {reference!r}")
    sys.path.insert(0, str(folder.absolute()))
    sys.dont_write_bytecode = True
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise Refusal(f"cannot import {module_name}: {error}") from None
    finally:
        sys.dont_write_bytecode = writes_bytecode
    names = [name for name, value in vars(module).items() if callable(value)]
    return getattr(module, choose(name, names, f"name in {module_name}"))


def call(function: Callable[..., Any], table: dict[str, Any]) -> Any:
    with asking_users_code():
        return function(**table)
