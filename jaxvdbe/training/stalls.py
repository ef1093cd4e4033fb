"""Refusing a run so long and so slow that float32 would stop its values short.

An update moves a value Q by α (r + γ Q - Q). Once that is below the last bit of Q, nothing moves
any more: at α = 0.0001 and γ = 0.99, a value that should reach 100 stays at 96.
"""

from typing import Any

import numpy as np

from jaxvdbe.core.errors import Refusal
from jaxvdbe.core.settings import current_precision, is_traced
from jaxvdbe.core.setup import Setup
from jaxvdbe.envs.base import Environment
from jaxvdbe.envs.tabular import TabularTask
from jaxvdbe.learners.base import TableLearner
from jaxvdbe.learners.linear import LinearQLearning
from jaxvdbe.training.budgets import Episodes

WORST_ERROR = 0.01
_ROUNDING = 2.0**-24
"""The largest share of a value that one update can lose, or gain, by rounding."""

_VALUES_TRIED, _TIMES_TRIED = 8, 600
_REWARDS_TRIED = 1, 1.2, 1.4, 1.7
"""Rounding repeats itself with each power of 2."""


def check_stall(setup: Setup, budget: Episodes) -> None:
    """Raise a ValueError if a value that gets the same reward again and again would stall."""
    learner, env = setup.learner, setup.env
    steps = budget.count * env.max_steps
    if current_precision() == "float64" or steps * _ROUNDING < WORST_ERROR:
        return
    is_plain_descent = isinstance(learner, LinearQLearning) and learner.optimizer == "sgd"
    numbers = learner.alpha, learner.gamma, getattr(learner, "alpha_decay", None)
    if not (isinstance(learner, TableLearner) or is_plain_descent) or is_traced(numbers):
        return
    axes = [_some_of(0.0 if number is None else number) for number in numbers]
    alpha, gamma, decay = map(np.ravel, np.meshgrid(*axes))
    if not _may_add_up(alpha, 1 - gamma, decay, steps).any():
        return
    on_a_path = _ends_in_time(env, gamma)
    leak = np.maximum(1 - gamma, on_a_path / min(env.states, env.max_steps))
    updates = np.where(on_a_path, budget.count, steps)
    (doubtful,) = np.nonzero(_may_add_up(alpha, leak, decay, updates))
    if not doubtful.size:
        return
    errors = rounding_error(*(x[doubtful] for x in (alpha, leak, decay, updates)))
    if errors.max() > WORST_ERROR:
        worst = doubtful[errors.argmax()]
        raise Refusal(
            f"in float32, {steps:,} steps at alpha = {alpha[worst]:g} and gamma = {gamma[worst]:g} "
            f"can leave values {errors.max():.0%} off, as updates fall below their last bit: give "
            'precision="float64" to a sweep or in its file, or call this under jax.enable_x64()'
        )


def _may_add_up(alpha: Any, leak: Any, decay: Any, updates: Any) -> np.ndarray:
    """A value forgets its rounding errors only as fast as it forgets anything."""
    forgetting = np.maximum(alpha * leak * updates**-decay, 1 / updates)
    return (alpha > 0) & (forgetting * WORST_ERROR < _ROUNDING)


def rounding_error(alpha: Any, leak: Any, decay: Any, updates: Any) -> np.ndarray:
    """The share by which Q ← Q + α / n^decay · (r - leak · Q) ends off its value in float32.

    All are shaped [setting]. The updates are taken in blocks, each of which repeats its first.
    """
    reward = np.array(_REWARDS_TRIED)[:, None]
    exact = rounded = np.zeros((len(reward), len(alpha)))
    times = np.geomspace(1, updates + 1, _TIMES_TRIED)
    for time, length in zip(times, np.diff(times, axis=0), strict=False):
        size = alpha * time**-decay
        rate = np.maximum(size * leak, 1e-30)
        repeats = -np.expm1(-rate * length) / rate  # Fewer than `length`, as the gap shrinks.
        exact = exact + repeats * size * (reward - leak * exact)
        stored = rounded.astype(np.float32)
        moved = (stored + size * (reward - leak * rounded)).astype(np.float32)
        rounded = rounded + repeats * (moved - stored)
    return abs(rounded / exact - 1).max(0)


def _some_of(values: Any) -> np.ndarray:
    """Of an axis, both ends and some values between them."""
    ordered = np.sort(np.ravel(values))
    return ordered[np.unique(np.linspace(0, len(ordered) - 1, _VALUES_TRIED).astype(int))]


def _ends_in_time(env: Environment, gamma: np.ndarray) -> np.ndarray:
    """Whether a good agent takes a path to an end, on which it meets each state about once.

    That is so where episodes can terminate and nothing is to be gained in a loop, or where the
    user says so by γ = 1. Without tables, an episode of one step is taken for a bandit's pull.
    """
    if not isinstance(env, TabularTask) or is_traced(env):
        return (gamma == 1) | (env.max_steps == 1)
    can_happen = (env.probability > 0) & env.valid_actions[..., None]
    gains = can_happen & ~env.terminates & (env.reward > 0)
    return (can_happen & env.terminates).any() & ((gamma == 1) | (not _can_recur(env, gains)))


def _can_recur(task: TabularTask, outcomes: np.ndarray) -> bool:
    """Whether one of the outcomes [state, action, outcome] can come twice in an episode."""
    if not outcomes.any():
        return False
    from scipy.sparse import csgraph

    from jaxvdbe.exact.model import Model

    model = Model.of(task)
    _, loop = csgraph.connected_components(model.graph(model.valid), connection="strong")
    return bool((loop[outcomes.nonzero()[0]] == loop[task.successor[outcomes]]).any())
