"""The `[[learner]]` and `[[strategy]]` tables of a sweep file."""

from pathlib import Path
from typing import Any

import numpy as np

from jaxvdbe.core.checks import choose, finite_number, whole_number
from jaxvdbe.core.component import snake_name
from jaxvdbe.core.errors import Refusal, within
from jaxvdbe.envs.base import Environment
from jaxvdbe.learners import LEARNERS, features
from jaxvdbe.learners.linear import LinearQLearning
from jaxvdbe.strategies import STRATEGIES
from jaxvdbe.sweeps.files import reading
from jaxvdbe.sweeps.labels import check_labels

MAX_RANGE = 1_000_000
_BUILT_IN = {"learner": LEARNERS, "strategy": STRATEGIES}


def read_methods(
    kind: str, tables: Any, env: Environment, folder: Path
) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """The learners or the strategies by label, and the keys that the file gives for each."""
    labels, made, keys = [], [], []
    for number, table in enumerate(tables if isinstance(tables, list) else [tables], 1):
        with within(f"{kind} {number}"):
            if not isinstance(table, dict):
                raise Refusal(f"write it as a table, [[{kind}]], with a name")
            options = dict(table)
            name, label = reading.take(options, "name"), reading.take(options, "label")
            if name is None:
                reading.with_keys(options, ["name"], required=["name"])
            make = _maker(kind, reading.text("name", name), folder)
            options = _values(make, options, env, folder)
            made.append(reading.call(make, options))
            labels.append(snake_name(type(made[-1])) if label is None else label)
            keys.append(list(options))
    check_labels(kind, labels)
    return dict(zip(labels, made, strict=True)), dict(zip(labels, keys, strict=True))


def _maker(kind: str, name: str, folder: Path) -> Any:
    if ":" in name:
        return reading.users_code(folder, name)
    known = {snake_name(built_in): built_in for built_in in _BUILT_IN[kind]}
    return known[choose(name.replace("ε", "epsilon").replace("(λ)", "lambda"), known, kind)]


def _values(make: Any, options: dict[str, Any], env: Environment, folder: Path) -> dict[str, Any]:
    linear, found = isinstance(make, type) and issubclass(make, LinearQLearning), {}
    for key, value in reading.arguments_for(make, options).items():
        with within(key):
            if linear and key == "features":
                value = _features(value, env, folder)
            elif linear and key == "optimizer" and ":" in str(value):
                value = reading.users_code(folder, value)
            elif isinstance(value, dict):
                value = _range(value)
        found[key] = value
    return found


def _range(table: dict[str, Any]) -> list[float]:
    """`{ log = [0.01, 100], count = 5 }` or `{ linear = [0, 1], count = 11 }`, ends included."""
    scales = reading.with_keys(table, ["log", "linear", "count"])
    count = scales.pop("count", None)
    if count is None or [isinstance(x, list) and len(x) for x in scales.values()] != [2]:
        raise Refusal("write a range as { log = [0.01, 100], count = 5 }, or with linear")
    ((scale, ends),) = scales.items()
    first, last = (finite_number("an end", end) for end in ends)
    if scale == "log" and min(first, last) <= 0:
        raise Refusal("the ends of a log range must be greater than 0")
    spaced = np.geomspace if scale == "log" else np.linspace
    values = spaced(first, last, whole_number("count", count, least=2, most=MAX_RANGE))
    return [float(f"{value:.12g}") for value in values]


def _features(value: Any, env: Environment, folder: Path) -> Any:
    """`"one_hot"`, `{ aggregate = 2 }`, `{ aggregate = [1, 3] }` or the path of a `.npy` file."""
    if isinstance(value, dict):
        block = reading.with_keys(value, ["aggregate"], required=["aggregate"])["aggregate"]
        pair = isinstance(block, list) and len(block) == 2
        return features.aggregate(env, *(block if pair else [block]))
    if not isinstance(value, str):
        return value
    if not value.lower().endswith(".npy"):
        choose(value, ["one_hot"], "features (or give a .npy file)")
        return features.one_hot(env)
    path = reading.path_from(folder, "features", value)
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise Refusal(f"{path} is no usable .npy file: {error}") from None
