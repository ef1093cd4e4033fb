"""The labels and settings that go with results."""

import dataclasses
import functools
import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxvdbe.core.component import Component, fields, is_built_in
from jaxvdbe.core.hashing import hash_of_arrays
from jaxvdbe.core.results import Backend
from jaxvdbe.envs.base import Environment
from jaxvdbe.envs.tabular import TabularTask
from jaxvdbe.exact.horizon import optimum_within
from jaxvdbe.exact.policies import follows_its_tables
from jaxvdbe.sweeps.plan import Plan

_OPTIMUM_ROUNDS, _OPTIMUM_ENTRIES = 20_000, 10**8
"""An optimum that needs more backward steps than this, or reads more entries, is left out."""

_optima: dict[str, float | None] = {}


def settings(plan: Plan) -> dict[str, Any]:
    """All that the results depend on, except versions and the device, as JSON's types."""
    seeds, budget = plan.seeds, plan.program.budget
    counted = np.array_equal(seeds, np.arange(len(seeds)))
    found = {
        "task": task_settings(plan.setup.env, plan.task_code),
        "learner": {"label": plan.labels[0]} | _component(plan.setup.learner),
        "strategy": {"label": plan.labels[1]} | _component(plan.setup.strategy),
        "episodes": budget.count,
        "seeds": len(seeds) if counted else f"{len(seeds)} numbers, {hash_of_arrays(seeds)}",
        "bin": budget.bin,
        "record": [record.name for record in plan.program.records],
        "precision": plan.precision,
    }
    return json.loads(json.dumps(found))


def coordinates(plan: Plan) -> dict[str, np.ndarray]:
    """A bin is labelled by its first episode."""
    every = plan.axes | {
        "seed": plan.seeds.astype(np.int64),
        "episode": np.arange(0, plan.program.budget.count, plan.program.budget.bin),
        "state": np.arange(plan.setup.env.states),
        "action": np.arange(plan.setup.env.actions),
    }
    used = {dimension for name in plan.variables for dimension in plan.dimensions(name)}
    return {name: values for name, values in every.items() if name in used}


def attributes(plan: Plan, provenance: dict[str, str], backend: Backend) -> dict[str, Any]:
    """Text and numbers only, which every format of xarray can save."""
    env, described = plan.setup.env, settings(plan)
    found = provenance | {
        "backend": backend.name,
        "backend_reason": backend.reason,
        "learner": plan.labels[0],
        "strategy": plan.labels[1],
        "position": plan.position,
        "task": described["task"]["name"],
        "max_steps": int(env.max_steps),
        "episodes": plan.program.budget.count,
        "bin": plan.program.budget.bin,
        "settings": json.dumps(described),
    }
    if env.layout is not None:
        found["layout"] = json.dumps(env.layout._asdict())
    if plan.task_origin:
        found["task_options"] = json.dumps(plan.task_origin, default=str)
    if plan.setup.code:
        found["code"] = plan.setup.code
    if (key := json.dumps(described["task"])) not in _optima:
        _optima[key] = _cheap_optimum(env)
    if _optima[key] is not None:
        found["optimal_return"] = _optima[key]
    return found


def _cheap_optimum(env: Environment) -> float | None:
    if not (isinstance(env, TabularTask) and follows_its_tables(env)):
        return None
    if env.arrival.size * min(env.max_steps, _OPTIMUM_ROUNDS) > _OPTIMUM_ENTRIES:
        return None
    return optimum_within(env, _OPTIMUM_ROUNDS)


def backends_of(results: Iterable[Any]) -> str:
    """A line that says what computed some Datasets, and why. Results that name none are XLA's."""
    found = {
        str(Backend(x.attrs["backend"], x.attrs["backend_reason"]))
        if "backend" in x.attrs
        else "xla"
        for x in results
    }
    return f"Back end: {', '.join(sorted(found))}"


def task_settings(env: Environment, code: str | None = None) -> dict[str, Any]:
    """What tells a task from another. `code` is the fingerprint of a user's class."""
    sizes = {name: int(getattr(env, name)) for name in ("states", "actions", "max_steps")}
    hashes = {"fingerprint": hash_of_arrays(env)} | ({"code": code} if code else {})
    if isinstance(env, TabularTask):
        return {"name": env.name} | sizes | hashes
    return _component(env) | sizes | {"name": type(env).__name__} | hashes


def _component(component: Component) -> dict[str, Any]:
    kind = type(component)
    found = {"class": kind.__name__ if is_built_in(kind) else _qualified(kind)}
    for field in fields(component):
        value = getattr(component, field.name)
        if "leaf" not in field.metadata or value is None:
            found[field.name] = _plain(value)
        elif "domain" in field.metadata or np.isscalar(value):
            found[field.name] = np.asarray(value).tolist()
        else:
            found[field.name] = hash_of_arrays(value)
    return found


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple):
        return list(map(_plain, value))
    if isinstance(value, set | frozenset):  # Their order differs between processes.
        return sorted(map(_plain, value), key=str)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {x.name: _plain(getattr(value, x.name)) for x in dataclasses.fields(value)}
    if isinstance(value, functools.partial):
        return [_plain(value.func), {name: _plain(x) for name, x in value.keywords.items()}]
    if type(value).__repr__ is object.__repr__ or callable(value):  # Its repr holds an address.
        return _qualified(value if hasattr(value, "__qualname__") else type(value))
    return repr(value)


def _qualified(named: Any) -> str:
    return f"{named.__module__}:{named.__qualname__}"
