"""The labels and settings that go with results."""

import functools
import hashlib
import json
from typing import Any

import jax
import numpy as np

from jaxvdbe.component import Component, fields, is_built_in
from jaxvdbe.envs.base import Environment
from jaxvdbe.envs.tabular import TabularTask
from jaxvdbe.exact.horizon import optimal_return
from jaxvdbe.hypers import float_type
from jaxvdbe.lanes.jaxprs import constants
from jaxvdbe.sweeps.plan import Plan

_CHEAP_OPTIMUM = 10**8
_optima: dict[str, float] = {}


def fingerprint(tree: Any) -> str:
    """A hash of the arrays in a pytree."""
    digest = hashlib.sha256()
    for path, leaf in jax.tree.leaves_with_path(tree):
        is_key = hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        array = np.ascontiguousarray(jax.random.key_data(leaf) if is_key else leaf)
        digest.update(f"{jax.tree_util.keystr(path)} {array.dtype.str} {array.shape}".encode())
        digest.update(array.ravel().view(np.uint8))
    return digest.hexdigest()[:32]


def settings(plan: Plan) -> dict[str, Any]:
    """All that the results depend on, except versions and the device, as JSON's types."""
    seeds, recording = plan.seeds, plan.recording
    counted = np.array_equal(seeds, np.arange(len(seeds)))
    found = {
        "task": _task(plan.env),
        "learner": {"label": plan.labels[0]} | _component(plan.agent.learner),
        "strategy": {"label": plan.labels[1]} | _component(plan.agent.strategy),
        "episodes": recording.episodes,
        "seeds": len(seeds) if counted else f"{len(seeds)} numbers, {fingerprint(seeds)}",
        "bin": recording.bin,
        "record": list(recording.record),
        "precision": float_type().name,
    }
    return json.loads(json.dumps(found))


def users_code(plan: Plan) -> str | None:
    """A hash of the traced run if it holds a user's code, so that an edit is noticed."""
    parts = plan.env, *plan.agent
    functions = [value for part in parts for value in vars(part).values() if callable(value)]
    if all(is_built_in(type(part)) for part in parts) and not functions:
        return None

    def run(words: Any, env: Environment, agent: Any) -> Any:
        return plan.recording.block(plan.recording.begin(words, env, agent), env, agent)

    traced = jax.jit(run).trace((np.uint32(0),) * 2, plan.env, plan.first_setting)
    # The program's text leaves large constants out.
    text = np.frombuffer(traced.lower().as_text().encode(), np.uint8)
    return fingerprint([text, *constants(traced.jaxpr)])


def coordinates(plan: Plan) -> dict[str, np.ndarray]:
    """A bin is labelled by its first episode."""
    every = plan.axes | {
        "seed": plan.seeds.astype(np.int64),
        "episode": np.arange(0, plan.recording.episodes, plan.recording.bin),
        "state": np.arange(plan.env.states),
        "action": np.arange(plan.env.actions),
    }
    used = {dimension for name in plan.variables for dimension in plan.dimensions(name)}
    return {name: values for name, values in every.items() if name in used}


def attributes(plan: Plan, provenance: dict[str, str]) -> dict[str, Any]:
    """Text and numbers only, which every format of xarray can save."""
    env, described = plan.env, settings(plan)
    found = provenance | {
        "learner": plan.labels[0],
        "strategy": plan.labels[1],
        "position": plan.position,
        "task": described["task"]["name"],
        "max_steps": int(env.max_steps),
        "episodes": plan.recording.episodes,
        "bin": plan.recording.bin,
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
