"""The `[environment]` table of a sweep file."""

from pathlib import Path
from typing import Any

from jaxvdbe import envs
from jaxvdbe.core.checks import choose
from jaxvdbe.core.errors import Refusal, within
from jaxvdbe.core.files import read_text
from jaxvdbe.envs.array_files import ARGUMENTS
from jaxvdbe.envs.base import Environment
from jaxvdbe.sweeps.files import reading
from jaxvdbe.training.inputs import check_environment_fields

SOURCES = ("name", "gymnasium", "map", "arrays", "table")
NAMED = {make.__name__: make for make in (envs.cliff_walking, envs.bandit_world, envs.testbed)}


def read_task(table: Any, folder: Path) -> Environment:
    if isinstance(table, str):
        table = {"name": table}
    if not isinstance(table, dict):
        raise Refusal("write one table, [environment], with single brackets")
    options = dict(table)
    given = {key: value for key in SOURCES if (value := reading.take(options, key)) is not None}
    if not given:
        reading.with_keys(options, SOURCES)
    if len(given) != 1:
        raise Refusal(f"give exactly one of {', '.join(SOURCES)}")
    ((source, value),) = given.items()
    env = _make(source, reading.text(source, value), options, folder)
    check_environment_fields(env)
    return env


def _make(source: str, value: str, options: dict[str, Any], folder: Path) -> Environment:
    if source == "name":
        if value.lower() == "gridworld":
            raise Refusal('give a gridworld by its file, as map = "maze.txt"')
        own = ":" in value
        make = reading.users_code(folder, value) if own else NAMED[choose(value, NAMED, "name")]
        return reading.call(make, reading.arguments_for(make, options))
    if source == "gymnasium":
        options = {key.replace("-", "_").lower(): option for key, option in options.items()}
        return envs.from_gymnasium(value, **options)
    path = reading.path_from(folder, source, value)
    if source == "arrays":
        return envs.from_npz(path, **reading.with_keys(options, ARGUMENTS))
    if source == "table":
        return envs.from_table(path, **reading.arguments_for(envs.from_table, options, skip=1))
    options = reading.arguments_for(envs.gridworld, options, skip=1)
    with within(path.name):
        return envs.gridworld(read_text(path), **options)
