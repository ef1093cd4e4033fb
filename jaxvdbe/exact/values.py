"""Optimal state values without a step limit, in float64 on the host."""

from collections.abc import Iterator

import numpy as np

from jaxvdbe.core.checks import check_not_traced, finite_number
from jaxvdbe.core.errors import Refusal
from jaxvdbe.envs.base import Environment
from jaxvdbe.exact.model import Model
from jaxvdbe.exact.policies import require_tabular

MAX_SWEEPS = 2_000_000
_TOLERANCE = 1e-14


def optimal_values(env: Environment, gamma: float) -> np.ndarray:
    """V*(s) = max E[r + γ V*(s')], shaped [state]. The step limit plays no part.

    At γ = 1, a ValueError says so if reward can be collected for ever, or if a start state can
    only lose for ever. Another state that can only lose for ever, such as a walled-in cell, is -∞.
    """
    task = require_tabular(env, "optimal_values")
    check_not_traced("the task", task)
    gamma, model = finite_number("gamma", gamma, least=0, most=1), Model.of(task)
    return _discounted(model, gamma) if gamma < 1 else _undiscounted(model, task.start_states)


def _sweeps(
    model: Model, reward: np.ndarray, gamma: float, values: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Value iteration until nothing changes: each sweep's Q, V and change of V."""
    for _ in range(MAX_SWEEPS):
        q = reward + gamma * model.expected(values)
        new = np.asfortranarray(q).max(1)
        values, change = new, new - values
        yield q, values, change
        if (abs(change) <= _TOLERANCE * abs(values)).all() or _is_rounding(
            model, q, values, change
        ):
            return
    raise Refusal(f"the values have not settled after {MAX_SWEEPS:,} sweeps: lower gamma")


def _is_rounding(model: Model, q: np.ndarray, values: np.ndarray, change: np.ndarray) -> bool:
    """Against the numbers that each state's own sum is made of: one state may dwarf the others."""
    if abs(change).max() > np.finfo(float).eps * abs(values).max():
        return False
    terms = abs(model.reward) + model.expected(abs(values))
    own = terms[np.arange(len(q)), q.argmax(1)] + _least_reward(model)
    return bool((abs(change) <= _TOLERANCE * own).all())


def _least_reward(model: Model) -> float:
    sizes = abs(model.reward[model.reward != 0])
    return sizes.min() if sizes.size else 0


def _discounted(model: Model, gamma: float) -> np.ndarray:
    reward, endless = np.where(model.valid, model.reward, -np.inf), not model.may_end.any()
    least = _least_reward(model)
    for _, values, change in _sweeps(model, reward, gamma, np.zeros(len(reward))):
        # Once all states change alike, the remaining sweeps are a geometric series.
        if endless and np.ptp(change) <= _TOLERANCE * _common_scale(values, least):
            return values + gamma / (1 - gamma) * change.mean()
    return values


def _common_scale(values: np.ndarray, least_reward: float) -> float:
    """The size of the values, but not so large that its rounding would swamp the smallest."""
    sizes = abs(values)
    return min(sizes.max(), 100 * (sizes.min() + least_reward))


def _undiscounted(model: Model, starts: np.ndarray) -> np.ndarray:
    """From below: first the least loss, then the gains.

    Starting from 0 would count a last gain whose price is put off for ever.
    """
    settles = model.can_settle()
    for state in np.flatnonzero(
        (model.looping(model.staying_in(~settles)) & (model.reward > 0)).any(1)
    ):
        raise _no_answer(state, "can collect rewards for ever")
    for state in starts[~settles[starts]]:
        raise _no_answer(state, "may lose reward for ever")
    reward = np.where(model.staying_in(settles), model.reward, -np.inf)
    reward[~settles] = 0
    safe = model._replace(onward=model.onward.multiply(settles[None]).tocsr())
    for _, values, _ in _sweeps(safe, np.minimum(reward, 0), 1, np.zeros(len(reward))):  # noqa: B007
        pass
    return np.where(settles, _with_gains(safe, reward, values), -np.inf)


def _with_gains(model: Model, reward: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Raise the values to their limit. If the actions that raised them form a loop, it has none."""
    raised_by = np.full(len(reward), -1)
    for count, (q, values, change) in enumerate(_sweeps(model, reward, 1, start), 1):
        raised = change > 1e-11 * abs(values).max()
        raised_by[raised] = q[raised].argmax(1)
        if count & (count - 1) == 0:
            pairs = raised_by[:, None] == np.arange(reward.shape[1])
            for state in np.flatnonzero(model.looping(pairs).any(1) & raised):
                raise _no_answer(state, "can gain reward for ever")
    return values


def _no_answer(state: object, reason: str) -> Refusal:
    return Refusal(
        f"there is no finite answer at gamma = 1: from state {state} the agent {reason}. "
        "Use gamma < 1, or optimal_return, which keeps to the step limit"
    )
