"""What learners and strategies are shown."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array


class View(NamedTuple):
    """A state in which an action is to be chosen."""

    q: Array  # [action]; the entries of invalid actions mean nothing
    valid: Array  # [action], bool
    state: Any = 0
    episode: Any = 0

    @classmethod
    def of(cls, q: Any, valid: Any = None) -> "View":
        """A view of state 0 from plain lists, for trying a strategy by hand."""
        q = jnp.asarray(q, float)
        return cls(q, jnp.ones(q.shape, bool) if valid is None else jnp.asarray(valid, bool))


class Transition(NamedTuple):
    """One step in the environment. Every field is a scalar."""

    state: Array
    action: Array
    reward: Array
    next_state: Array  # the true successor, also when the episode ends
    terminated: Array
    truncated: Array  # cut off by the step limit, and not terminated
    first: Any = None  # the first step of its episode
    next_action: Any = None  # drawn in the successor before the update; Sarsa bootstraps from it
    coin: Any = None  # a uniform number in [0, 1) for the learner's own use


class Lesson(NamedTuple):
    """A transition with what the agent knew of its successor before the update."""

    transition: Transition
    valid: Array  # [action], in the state that was left
    ahead: View
    probabilities: Array  # [action], the strategy's in the successor
    discount: Array  # γ, or 0 on termination
