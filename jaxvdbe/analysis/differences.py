"""What tells results apart, beyond their labels and axes: task, episodes and fixed numbers."""

import collections
import json
from collections.abc import Hashable, Sequence
from typing import Any

import xarray as xr

from jaxvdbe.core.hashing import hash_of_text

_NOT_SHOWN = {"name", "class", "fingerprint", "code", "states", "actions"}
_LONGEST_SHOWN = 24


def with_differences(found: Sequence[xr.Dataset]) -> list[xr.Dataset]:
    """Each pair with the attribute `differences`, which tables and legends show.

    Two methods differ in their numbers anyway. So a number counts only between results that give
    their learner, or their strategy, the same label.
    """
    differences: list[dict[str, Any]] = [{} for _ in found]
    if len(set(map(task_of, found))) > 1:
        for own, name in zip(differences, task_names(found), strict=True):
            own["task"] = name
    _add_unlike(differences, [None] * len(found), [_budget(pair) for pair in found])
    for kind in "learner", "strategy":
        labels = [pair.attrs[kind] for pair in found]
        _add_unlike(differences, labels, [fixed_fields(pair, kind) for pair in found])
    # Where nothing else tells two results apart, an edit of the user's code may.
    rows = [(*_labels(pair), *own.items()) for pair, own in zip(found, differences, strict=True)]
    _add_unlike(differences, rows, [_code(pair) for pair in found])
    return [
        pair.assign_attrs(differences={name: x for name, x in own.items() if name not in pair.dims})
        for pair, own in zip(found, differences, strict=True)
    ]


def _add_unlike(
    differences: list[dict[str, Any]], groups: Sequence[Hashable], facts: list[dict[str, Any]]
) -> None:
    """Add the facts on which the results of one group disagree. Each list is by result."""
    for group in set(groups):
        members = [at for at, own in enumerate(groups) if own == group]
        for name in _unlike([facts[at] for at in members]):
            for at in members:
                if facts[at].get(name) is not None:
                    differences[at][name] = facts[at][name]


def _unlike(facts: list[dict[str, Any]]) -> list[str]:
    names = dict.fromkeys(name for each in facts for name in each)
    return [name for name in names if len({str(each.get(name)) for each in facts}) > 1]


def _settings(pair: xr.Dataset) -> dict[str, Any]:
    return json.loads(pair.attrs["settings"])


def _labels(pair: xr.Dataset) -> tuple[str, str]:
    return pair.attrs["learner"], pair.attrs["strategy"]


def _budget(pair: xr.Dataset) -> dict[str, Any]:
    first, last = episodes_of(pair)
    return {"episodes": f"{first} to {last}", "precision": _settings(pair).get("precision")}


def episodes_of(pair: xr.Dataset) -> tuple[int, int]:
    """The first and the last of those that are selected."""
    first, last_bin = pair.episode.values[[0, -1]].tolist()
    return first, min(last_bin + pair.attrs["bin"], pair.attrs["episodes"]) - 1


def fixed_fields(pair: xr.Dataset, kind: str) -> dict[str, Any]:
    """The fields of the learner or the strategy, under the names that they would have as axes."""
    settings = _settings(pair)
    fields = {name: x for name, x in settings.get(kind, {}).items() if name != "label"}
    taken = {"class", *(settings.get("learner", {}) if kind == "strategy" else ())}
    return {
        f"{kind}_{name}" if name in taken else name: str(x) if isinstance(x, list | dict) else x
        for name, x in fields.items()
    }


def _code(pair: xr.Dataset) -> dict[str, Any]:
    return {"code": pair.attrs.get("code", "")[:8] or None}


def task_of(pair: xr.Dataset) -> str:
    """The same for two results just if their tasks are, whatever these are called."""
    return identity_of(_settings(pair).get("task", {}))


def identity_of(task: dict[str, Any]) -> str:
    return json.dumps({name: x for name, x in task.items() if name != "name"}, sort_keys=True)


def task_names(found: Sequence[xr.Dataset]) -> list[str]:
    """For each pair, its task's name with what tells it from other tasks of that name."""
    facts = {
        task_of(pair): json.loads(pair.attrs.get("task_options", "{}"))
        | _settings(pair).get("task", {})
        for pair in found
    }
    names = {}
    for task, own in facts.items():
        namesakes = [other for other in facts.values() if other.get("name") == own.get("name")]
        shown = [
            f"{name} = {own[name]}"
            for name in _unlike(namesakes)
            if name in own.keys() - _NOT_SHOWN and len(str(own[name])) <= _LONGEST_SHOWN
        ]
        names[task] = own.get("name", "task") + (f" ({', '.join(shown)})" if shown else "")
    counts = collections.Counter(names.values())
    return [
        names[task] + (f" #{hash_of_text(task)[:6]}" if counts[names[task]] > 1 else "")
        for task in map(task_of, found)
    ]
