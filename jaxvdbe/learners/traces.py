"""Eligibility traces."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxvdbe.core.component import Number, hyper
from jaxvdbe.core.domains import UNIT
from jaxvdbe.core.transition import Lesson
from jaxvdbe.envs.base import Environment
from jaxvdbe.learners.base import OnPolicy, TableLearner, Update


class Traces(NamedTuple):
    """Flat tables, shaped [state · action]: every step sweeps over the whole of them."""

    q: Array
    eligibility: Array
    visits: Array | None


class SarsaLambda(OnPolicy, TableLearner):
    """Sarsa(λ) with replacing traces: e ← γ λ e, e(s, a) ← 1, Q += α δ e.

    Other actions' traces are left alone, and all are zeroed when an episode starts. The step size
    and the change that strategies see are those of the visited pair.
    """

    lambda_: Number = hyper(UNIT, default=0.9)

    def init(self, env: Environment) -> Traces:
        size = env.states * env.actions
        return Traces(self.filled(size), jnp.zeros(size), self.no_visits(size))

    def row(self, values: Traces, env: Environment, state: Array) -> Array:
        return lax.dynamic_slice_in_dim(values.q, state * env.actions, env.actions)

    def update(self, values: Traces, env: Environment, lesson: Lesson) -> Update:
        step = lesson.transition
        pair = step.state * env.actions + step.action
        alpha, visits = self.step_size(values.visits, pair)
        old, fade = values.q[pair], jnp.where(step.first, 0, self.gamma * self.lambda_)
        move = alpha * (self.target(lesson) - old)
        eligibility = jnp.where(jnp.arange(len(values.q)) == pair, 1, fade * values.eligibility)
        return Update(Traces(values.q + move * eligibility, eligibility, visits), old + move - old)
