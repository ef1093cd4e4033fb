"""One-step temporal-difference learning of a Q-table."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxvdbe.core.checks import flag
from jaxvdbe.core.transition import Lesson
from jaxvdbe.envs.base import Environment
from jaxvdbe.learners.base import OnPolicy, TableLearner, Update, moved


class QTable(NamedTuple):
    q: Array  # [state, action]
    visits: Array | None  # [state, action], if the step size falls


class OneStep(TableLearner):
    """Q(s, a) += α (r + γ · bootstrap - Q(s, a)). A subclass only says what it bootstraps from."""

    def init(self, env: Environment) -> QTable:
        return QTable(self.filled(env.states, env.actions), self.no_visits(env.states, env.actions))

    def row(self, values: QTable, env: Environment, state: Array) -> Array:
        return values.q[state]

    def update(self, values: QTable, env: Environment, lesson: Lesson) -> Update:
        pair = lesson.transition.state, lesson.transition.action
        alpha, visits = self.step_size(values.visits, pair)
        old = values.q[pair]
        new = moved(old, self.target(lesson), alpha)
        return Update(QTable(values.q.at[pair].set(new), visits), new - old)


class QLearning(OneStep):
    """Bootstraps from max Q(s', ·) (Watkins 1989; Eq. 3 of Tokic and Palm 2011).

    The next action is drawn after the update, as in their Algorithm 1. `draw_before_update` draws
    it before, as their Teachingbox code does. The two differ only when s' = s.
    """

    draw_before_update: bool = dataclasses.field(default=False, kw_only=True)

    def check(self) -> None:
        flag("draw_before_update", self.draw_before_update)

    @property
    def acts_before_update(self) -> bool:
        return self.draw_before_update


class Sarsa(OnPolicy, OneStep):
    """Bootstraps from Q(s', a') for the action that it executes next (Eq. 2)."""


class ExpectedSarsa(OneStep):
    """Bootstraps from Σ π(a | s') Q(s', a), with the strategy's probabilities before the update."""

    def bootstrap(self, lesson: Lesson) -> Array:
        return jnp.sum(lesson.probabilities * lesson.ahead.q)
