"""What a learner is, and the targets and step sizes that learners share."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxvdbe.core import rows
from jaxvdbe.core.component import Component, Number, hyper
from jaxvdbe.core.domains import UNIT
from jaxvdbe.core.transition import Lesson
from jaxvdbe.envs.base import Environment


class Update(NamedTuple):
    """The result of learning from one transition."""

    values: Any  # the learner's new tables
    change: Array  # of the value that was updated; strategies see it


class Learner(Component, ABC):
    """A rule for learning action values, whose tables may be any pytree of arrays."""

    alpha: Number = hyper(UNIT, default=0.1)
    gamma: Number = hyper(UNIT, default=0.99)
    q_init: Number = hyper(default=0.0)

    @property
    def acts_before_update(self) -> bool:
        """Whether the action drawn before the update is executed, or a new one drawn after it."""
        return False

    def check_task(self, env: Environment) -> None:
        """Raise a ValueError if this learner makes no sense on the task."""

    @abstractmethod
    def init(self, env: Environment) -> Any:
        """The tables at the start of a run."""

    @abstractmethod
    def row(self, values: Any, env: Environment, state: Array) -> Array:
        """Q(state, ·), shaped [action]."""

    @abstractmethod
    def update(self, values: Any, env: Environment, lesson: Lesson) -> Update:
        """Learn from one transition."""

    def bootstrap(self, lesson: Lesson) -> Array:
        """The value of the successor: max Q(s', ·) over valid actions."""
        return rows.highest(lesson.ahead.q, lesson.ahead.valid)

    def target(self, lesson: Lesson) -> Array:
        """r + γ · bootstrap, or r on termination."""
        return lesson.transition.reward + lesson.discount * self.bootstrap(lesson)


class OnPolicy(Learner):
    """Bootstraps from Q(s', a'), where a' is drawn before the update and then executed."""

    @property
    def acts_before_update(self) -> bool:
        return True

    def bootstrap(self, lesson: Lesson) -> Array:
        return lesson.ahead.q[lesson.transition.next_action]


class TableLearner(Learner):
    """Keeps tables, with the step size α / n^p at the n-th update of an entry.

    p is `alpha_decay`. Without it α is constant, and α = 1 with p = 1 is the sample average.
    """

    alpha_decay: Number = hyper(UNIT, default=None, kw_only=True)

    def filled(self, *shape: int) -> Array:
        return jnp.full(shape, self.q_init, float)

    def no_visits(self, *shape: int) -> Array | None:
        return None if self.alpha_decay is None else jnp.zeros(shape, jnp.int32)

    def step_size(self, visits: Array | None, at: Any) -> tuple[Array, Array | None]:
        """The step size for the entry `at`, and the counts with this visit."""
        if visits is None:
            return self.alpha, None
        count = visits[at] + 1
        return self.alpha * jnp.exp(-self.alpha_decay * jnp.log(count)), visits.at[at].set(count)


def moved(old: Array, target: Array, step_size: Array) -> Array:
    """`old + α (target - old)`."""
    return old + step_size * (target - old)
