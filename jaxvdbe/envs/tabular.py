"""Tasks that are given by tables."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxvdbe.core.component import data
from jaxvdbe.core.noise import Noise
from jaxvdbe.core.settings import is_traced
from jaxvdbe.envs.base import Environment, Layout

THRESHOLD_BITS = 31
"""Probabilities are sampled to this resolution, which leaves room for a threshold of "never"."""


class TabularTask(Environment):
    """For each state and action a list of outcomes, padded with outcomes of probability 0.

    Termination belongs to the outcome, not to the state. The tables are NumPy arrays in float64,
    which the exact solvers use as they are. `outcomes.build_task` makes and checks them.
    """

    probability: Any = data()  # [state, action, outcome]
    threshold: Any = data()  # cumulative, in units of 2⁻³¹: [state, action, outcome] or [outcome]
    arrival: Any = data()  # [state, action, outcome], 2 · successor + terminates: one read for both
    reward: Any = data()  # [state, action, outcome], the mean
    reward_noise: Any = data()  # [state, action, outcome], the standard deviation, or None
    valid_bits: Any = data()  # [state, word], 32 actions to a word, or None if all are valid
    start_states: Any = data()  # [start]
    start_probability: Any = data()  # [start]
    start_threshold: Any = data()  # [start], or None if all are equally likely
    max_steps: int
    layout: Layout | None = None
    name: str = "task"

    def __repr__(self) -> str:
        return (
            f"<{self.name}: {self.states} states, {self.actions} actions, {self.max_steps} steps>"
        )

    def replace(self, **changes: Any) -> Self:
        """A copy with other fields. The thresholds for drawing follow new probabilities."""
        for chances, draws in (
            ("probability", "threshold"),
            ("start_probability", "start_threshold"),
        ):
            if chances in changes and draws not in changes:
                changes[draws] = thresholds_of(changes[chances])
        return super().replace(**changes)

    def is_possible(self) -> Any:
        def is_distribution(p: Any) -> Any:
            return (p >= 0).all() & (abs(p.sum(-1) - 1) < 1e-3).all()

        def are_states(numbers: Any) -> Any:
            return ((numbers >= 0) & (numbers < self.states)).all()

        return (
            is_distribution(self.probability)
            & is_distribution(self.start_probability)
            & are_states(self.successor)
            & are_states(self.start_states)
            & (self.reward_noise is None or (self.reward_noise >= 0).all())
        )

    @property
    def states(self) -> int:
        return self.arrival.shape[0]

    @property
    def actions(self) -> int:
        return self.arrival.shape[1]

    @property
    def successor(self) -> Any:
        """[state, action, outcome]."""
        return self.arrival >> 1

    @property
    def terminates(self) -> Any:
        """[state, action, outcome], bool."""
        return self.arrival & 1 == 1

    @property
    def valid_actions(self) -> Any:
        """[state, action], bool."""
        if self.valid_bits is None:
            return np.ones((self.states, self.actions), bool)
        return _unpack(self.valid_bits, self.actions)

    def init(self, noise: Noise) -> Array:
        return jnp.int32(0)

    def reset(self, state: Array, noise: Noise) -> Array:
        count = len(self.start_states)
        if self.start_threshold is not None:
            index = _search(self.start_threshold, (), noise)
        else:
            index = (noise.bits() % np.uint32(count)).astype(jnp.int32) if count > 1 else 0
        return jnp.asarray(self.start_states)[index]

    def step(self, state: Array, action: Array, noise: Noise) -> tuple[Array, Array, Array]:
        at = state, action, _search(self.threshold, (state, action), noise)
        arrival, reward = jnp.asarray(self.arrival)[at], jnp.asarray(self.reward)[at]
        if self.reward_noise is not None:
            reward += jnp.asarray(self.reward_noise)[at] * noise.normal(1)
        return arrival >> 1, reward, arrival & 1 == 1

    def valid(self, observation: Array) -> Array:
        if self.valid_bits is None:
            return super().valid(observation)
        return _unpack(jnp.asarray(self.valid_bits)[observation], self.actions)

    def look_ahead(self, state: Any, values: Array, gamma: Any) -> Array:
        """E[r + γ V(s') | s, a] for `values` [state], shaped [*state.shape, action]."""
        arrival = jnp.asarray(self.arrival)[state]
        ahead = jnp.where(arrival & 1 == 1, 0, gamma * values[arrival >> 1])
        targets = jnp.asarray(self.reward)[state] + ahead
        if targets.shape[-1] == 1:
            return targets[..., 0]
        return (jnp.asarray(self.probability)[state] * targets).sum(-1)


def with_origin(task: TabularTask, **options: Any) -> TabularTask:
    """Note what a new task was made from, for its results to tell.

    It is no field, so that other options compile nothing, and a changed copy does not claim it.
    """
    vars(task)["_origin"] = origin_of(task) | options
    return task


def origin_of(env: Environment) -> dict[str, Any]:
    return vars(env).get("_origin", {})


def thresholds_of(probability: Any) -> Any:
    """Cumulative sums whose last is exactly 2³¹, so that padding is never drawn."""
    xp: Any = jnp if is_traced(probability) else np
    sums = xp.asarray(probability, float).cumsum(-1)
    return xp.rint(sums / sums[..., -1:] * 2.0**THRESHOLD_BITS).astype(np.uint32)


def _search(thresholds: Any, row: tuple[Array, ...], noise: Noise) -> Any:
    """Draw from a row of cumulative thresholds: by bisection, unless all share a short one."""
    count, draw = thresholds.shape[-1], noise.bits() >> (32 - THRESHOLD_BITS)
    if thresholds.ndim == 1 and count <= 8:
        return (jnp.asarray(thresholds) <= draw).sum(dtype=jnp.int32)
    row = row[: thresholds.ndim - 1]
    index: Any = 0
    for power in reversed(range((count - 1).bit_length())):
        probe = jnp.minimum(index + (1 << power), count)
        index = jnp.where(jnp.asarray(thresholds)[(*row, probe - 1)] <= draw, probe, index)
    return index


def _unpack(words: Any, count: int) -> Any:
    """[..., word] to [..., count] bools."""
    shifts = np.arange(min(count, 32), dtype=np.uint32).reshape((1,) * words.ndim + (-1,))
    return (words[..., None] >> shifts & 1 == 1).reshape(*words.shape[:-1], -1)[..., :count]
