"""A sweep file as a whole."""

import re
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from jaxvdbe.core.errors import Refusal, within
from jaxvdbe.core.files import read_text
from jaxvdbe.envs.base import Environment
from jaxvdbe.sweeps.files import reading
from jaxvdbe.sweeps.files.method_tables import read_methods
from jaxvdbe.sweeps.files.task_table import read_task
from jaxvdbe.sweeps.plan import Plan, make_plans

_REQUIRED = ("episodes", "environment", "learner", "strategy")
_OPTIONS = ("episodes", "seeds", "record", "bin", "precision")


class SweepFile(NamedTuple):
    path: Path
    env: Environment
    learners: dict[str, Any]
    strategies: dict[str, Any]
    strategy_keys: dict[str, list[str]]  # the fields that the file gives, by label
    options: dict[str, Any]  # of `sweep`
    tune: Any  # the [tune] table

    def plans(self) -> list[Plan]:
        with within(self.path):
            options = reading.with_keys(self.options, _OPTIONS, required=["seeds"])
            return make_plans(self.env, self.learners, self.strategies, **options)


def read(path: Path) -> SweepFile:
    """Raises a ValueError that names the file, the place in it and the cause."""
    with within(path):
        parsed = _parse(read_text(path))
        top = reading.with_keys(parsed, dict.fromkeys([*_OPTIONS, *_REQUIRED, "tune"]))
        _check_placement(top)
        reading.with_keys(top, top | dict.fromkeys(_REQUIRED), _REQUIRED)
        with within("environment"):
            env = read_task(top["environment"], path.parent)
        learners, _ = read_methods("learner", top["learner"], env, path.parent)
        strategies, keys = read_methods("strategy", top["strategy"], env, path.parent)
    options = {name: top[name] for name in _OPTIONS if name in top}
    return SweepFile(path, env, learners, strategies, keys, options, top.get("tune", {}))


def _check_placement(top: dict[str, Any]) -> None:
    """In TOML, a key below a table's heading belongs to that table."""
    for entries in top.values():
        for table in entries if isinstance(entries, list) else [entries]:
            if isinstance(table, dict) and ":" not in str(table.get("name")):
                for name in table.keys() & set(_OPTIONS):
                    raise Refusal(f"move {name} to the top of the file, above the first [table]")


def _parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1].strip()[:100] if number else ""
        hint = ". Write paths with /" if "\\" in line else ""
        raise Refusal(f"not valid TOML: {error}{': ' * bool(line)}{line}{hint}") from None
