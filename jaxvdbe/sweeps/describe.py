"""The labels and settings that go with results."""

import functools
import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jaxvdbe.core.component import Component, fields, is_built_in
from jaxvdbe.core.results import Backend
from jaxvdbe.core.settings import float_type, is_key
from jaxvdbe.envs.base import Environment
from jaxvdbe.envs.tabular import TabularTask
from jaxvdbe.exact.horizon import optimal_return
from jaxvdbe.sweeps.plan import Plan
from jaxvdbe.training.program import run_plainly

_CHEAP_OPTIMUM = 10**8
_optima: dict[str, float] = {}


def fingerprint(tree: Any) -> str:
    """A hash of the arrays in a pytree."""
    digest = hashlib.sha256()
    for path, leaf in jax.tree.leaves_with_path(tree):
        array = np.ascontiguousarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)
        digest.update(f"{jax.tree_util.keystr(path)} {array.dtype.str} {array.shape}".encode())
        digest.update(array.ravel().view(np.uint8))
    return digest.hexdigest()[:32]


def settings(plan: Plan) -> dict[str, Any]:
    """All that the results depend on, except versions and the device, as JSON's types."""
    seeds, budget = plan.seeds, plan.program.budget
    counted = np.array_equal(seeds, np.arange(len(seeds)))
    found = {
        "task": _task(plan.setup.env),
        "learner": {"label": plan.labels[0]} | _component(plan.setup.learner),
        "strategy": {"label": plan.labels[1]} | _component(plan.setup.strategy),
        "episodes": budget.count,
        "seeds": len(seeds) if counted else f"{len(seeds)} numbers, {fingerprint(seeds)}",
        "bin": budget.bin,
        "record": [record.name for record in plan.program.records],
        "precision": float_type().name,
    }
    return json.loads(json.dumps(found))


def users_code(plan: Plan) -> str | None:
    """A hash of the traced run if it holds a user's code, so that an edit is noticed."""
    if not plan.setup.has_users_code():
        return None
    run = jax.jit(lambda setup, words: run_plainly(plan.program, setup, words))
    traced = run.trace(plan.first_setting, (np.uint32(0), np.uint32(0)))
    # The program's text leaves large constants out.
    text = np.frombuffer(traced.lower().as_text().encode(), np.uint8)
    return fingerprint([text, *_constants(traced.jaxpr)])


def _constants(jaxpr: Any) -> Iterator[Any]:
    """Every array that a jaxpr, closed or not, holds at any depth."""
    yield from getattr(jaxpr, "consts", ())
    for equation in jaxpr.eqns:
        yield from (atom.val for atom in equation.invars if hasattr(atom, "val"))
        for parameter in equation.params.values():
            for inner in parameter if isinstance(parameter, tuple) else [parameter]:
                if hasattr(inner, "eqns"):
                    yield from _constants(inner)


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
    if isinstance(env, TabularTask) and env.arrival.size * env.max_steps <= _CHEAP_OPTIMUM:
        key = json.dumps(described["task"])
        if key not in _optima:
            _optima[key] = optimal_return(env)
        found["optimal_return"] = _optima[key]
    return found


def backends_of(results: Iterable[Any]) -> str:
    """A line that says what computed some Datasets, and why. Results that name none are XLA's."""
    found = {
        f"{x.attrs['backend']} ({x.attrs['backend_reason']})" if "backend" in x.attrs else "xla"
        for x in results
    }
    return f"Back end: {', '.join(sorted(found))}"


def _task(env: Environment) -> dict[str, Any]:
    sizes = {name: int(getattr(env, name)) for name in ("states", "actions", "max_steps")}
    if isinstance(env, TabularTask):
        return {"name": env.name} | sizes | {"fingerprint": fingerprint(env)}
    return _component(env) | sizes | {"name": type(env).__name__, "fingerprint": fingerprint(env)}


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
            found[field.name] = fingerprint(value)
    return found


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple):
        return list(map(_plain, value))
    if isinstance(value, functools.partial):
        return [_plain(value.func), {name: _plain(x) for name, x in value.keywords.items()}]
    if type(value).__repr__ is object.__repr__ or callable(value):  # Its repr holds an address.
        return _qualified(value if hasattr(value, "__qualname__") else type(value))
    return repr(value)


def _qualified(named: Any) -> str:
    return f"{named.__module__}:{named.__qualname__}"
