"""Upper confidence bounds."""

import jax.numpy as jnp
from jax import Array

from jaxvdbe.core import rows
from jaxvdbe.core.component import Number, hyper
from jaxvdbe.core.domains import NON_NEGATIVE
from jaxvdbe.core.transition import Lesson, View
from jaxvdbe.strategies.base import Strategy


class UCB(Strategy):
    """Greedy on Q(s, a) + c √(ln n(s) / n(s, a)), with untried actions first.

    The memory is the counts n(s, a), shaped [state, action].
    """

    c: Number = hyper(NON_NEGATIVE, default=1.0)

    def init(self, states: int, actions: int) -> Array:
        return jnp.zeros((states, actions), jnp.int32)

    def probabilities(self, memory: Array, view: View) -> Array:
        counts = memory[view.state]
        bonus = jnp.sqrt(jnp.log(jnp.maximum(counts.sum(), 1)) / jnp.maximum(counts, 1))
        return rows.greedy(jnp.where(counts > 0, view.q + self.c * bonus, jnp.inf), view.valid)

    def update(self, memory: Array, lesson: Lesson, change: Array) -> Array:
        return memory.at[lesson.transition.state, lesson.transition.action].add(1)
