"""Recorded behaviour: filling in what its order implies, and finding what is impossible in it."""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxvdbe.core.errors import Refusal
from jaxvdbe.core.settings import is_traced
from jaxvdbe.core.transition import Transition
from jaxvdbe.envs.base import Environment


def completed(given: Transition) -> Transition:
    """With an array [step] for each field. One value stands for that value at every step."""
    if not isinstance(given, Transition):
        raise Refusal(f"transitions must be a Transition of arrays, got {type(given).__name__}")
    xp: Any = jnp if is_traced(given) else np
    columns = {name: _numbers(name, x) for name, x in given._asdict().items() if x is not None}
    shape = columns["action"].shape
    for name in "action", *columns:
        if len(shape) != 1 or not shape[0] or columns[name].shape not in (shape, ()):
            raise Refusal(
                f"transitions.{name} must be shaped [step], with an entry for each action, "
                f"got {list(columns[name].shape)}"
            )
    t = Transition(**{name: xp.broadcast_to(x, shape) for name, x in columns.items()})
    ended = (t.terminated != 0) | (t.truncated != 0)
    # Within an episode the next action is on record, whatever the recorded learner had in mind.
    goes_on, intended = (
        xp.append(~ended[:-1], False),
        -1 if t.next_action is None else t.next_action,
    )
    following = xp.where(goes_on, xp.roll(t.action, -1), intended)
    return t._replace(first=xp.append(True, ended[:-1]), next_action=following)


def _numbers(name: str, column: Any) -> Any:
    if is_traced(column):
        return jnp.asarray(column)
    if np.ma.is_masked(column):
        raise Refusal(f"transitions.{name} has masked entries: leave those steps out")
    array = np.asarray(column)
    array = np.array(array.tolist()) if array.dtype == object else array
    if array.dtype.kind not in "biuf":
        example = array.ravel()[:1].tolist()
        raise Refusal(f"transitions.{name} must hold numbers, counted from 0, got {example}")
    return array.astype(int) if array.dtype.kind in "bu" else array


def _faults(t: Transition, env: Environment) -> Iterator[tuple[Any, str, str]]:
    """Which steps [step] have each fault, with the field that it lies in and what is wanted."""
    xp: Any = jnp if is_traced(t) else np
    ranges = {"state": env.states, "next_state": env.states, "action": env.actions}
    for name, size in (ranges | {"terminated": 2, "truncated": 2}).items():
        x = getattr(t, name)
        yield ~((x >= 0) & (x < size) & (x == xp.floor(x))), name, f"from 0 to {size - 1}"
    yield ~xp.isfinite(t.reward), "reward", "finite"
    is_action = (t.next_action < env.actions) & (t.next_action == xp.floor(t.next_action))
    yield ~is_action, "next_action", "an action"
    if t.coin is not None:
        yield ~((t.coin >= 0) & (t.coin < 1)), "coin", "in [0, 1)"
    came_from = xp.roll(t.next_state, 1)
    yield ~t.first & (t.state != came_from), "state", "where the step before it ended"


def check(t: Transition, env: Environment) -> Any:
    """Refuse impossible data. If they are traced, return whether they are possible."""
    if is_traced(t):
        return ~jnp.any(jnp.stack([faulty for faulty, _, _ in _faults(t, env)]))
    for faulty, name, wanted in _faults(t, env):
        if faulty.any():
            step = faulty.argmax()
            raise Refusal(f"step {step}: {name} is {getattr(t, name)[step]}, not {wanted}")
    return True
