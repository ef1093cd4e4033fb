"""What an environment is."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxvdbe.core.checks import whole_number
from jaxvdbe.core.component import Component
from jaxvdbe.core.errors import Refusal
from jaxvdbe.core.noise import MAX_EPISODE_STEPS, Noise

MAX_STATES = 10_000_000
MAX_ACTIONS = 65_536
MAX_TABLE = 100_000_000
"""The most entries of a Q-table, and of a task's table of outcomes."""


class Layout(NamedTuple):
    """How to draw a task whose state is `row * width + column`."""

    rows: tuple[str, ...]  # letters, as `gridworld` reads them
    moves: tuple[tuple[int, int], ...]  # (down, right) of each action

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.rows[0])


class Environment(Component, ABC):
    """A task as pure functions of a state that may be any pytree.

    A subclass gives the ints `states`, `actions` and `max_steps`, as fields, class attributes or
    properties. The learning loop counts the steps and truncates episodes.
    """

    if TYPE_CHECKING:

        @property
        def states(self) -> int: ...
        @property
        def actions(self) -> int: ...
        @property
        def max_steps(self) -> int: ...
        @property
        def layout(self) -> Layout | None: ...

    else:
        layout = None

    @abstractmethod
    def init(self, noise: Noise) -> Any:
        """The state at the start of a run, before the first `reset`."""

    @abstractmethod
    def reset(self, state: Any, noise: Noise) -> Any:
        """The state at the start of an episode. What outlasts episodes is taken from `state`."""

    @abstractmethod
    def step(self, state: Any, action: Array, noise: Noise) -> tuple[Any, Any, Any]:
        """The next state, the reward, and whether the episode terminates."""

    def observe(self, state: Any) -> Array:
        """The row of the Q-table: an integer from 0 to `states` - 1."""
        return state

    def valid(self, observation: Array) -> Array:
        """Which actions may be taken, shaped [action]."""
        return jnp.ones(self.actions, bool)


def check_size(states: Any, actions: Any, max_steps: Any, outcomes: int = 1) -> None:
    """Refuse a task past the limits, before anything of its size is made."""
    whole_number("max_steps", max_steps, most=MAX_EPISODE_STEPS)
    states = whole_number("states", states, most=MAX_STATES)
    actions = whole_number("actions", actions, most=MAX_ACTIONS)
    if states * actions * outcomes > MAX_TABLE:
        raise Refusal(
            f"{states:,} states × {actions:,} actions × {outcomes:,} outcomes is past the limit "
            f"of {MAX_TABLE:,} entries"
        )
