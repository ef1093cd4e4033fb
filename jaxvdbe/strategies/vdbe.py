"""Value-Difference Based Exploration (Tokic 2010; Tokic and Palm 2011)."""

import jax.numpy as jnp
from jax import Array

from jaxvdbe.core.component import Number, hyper
from jaxvdbe.core.domains import POSITIVE, UNIT
from jaxvdbe.core.transition import Lesson, View
from jaxvdbe.strategies.base import Mixture
from jaxvdbe.strategies.classic import NormalisedSoftmax


class VDBE(Mixture):
    """ε-greedy with an ε for each state, which follows how much its values still change.

    After each update, ε(s) += δ (f - ε(s)) with f = tanh(|change of Q| / 2σ). That is Eq. 6 and 7,
    in a form that stays accurate in float32. δ is 1 / (valid actions in s) unless given. The memory
    is the table ε(s), shaped [state].
    """

    sigma: Number = hyper(POSITIVE, default=1.0, smooth=True)
    delta: Number = hyper(UNIT, default=None, smooth=True)
    epsilon_init: Number = hyper(UNIT, default=1.0, kw_only=True, smooth=True)

    def init(self, states: int, actions: int) -> Array:
        return jnp.full(states, self.epsilon_init, float)

    def exploration(self, memory: Array, view: View) -> Array:
        return memory[view.state]

    def update(self, memory: Array, lesson: Lesson, change: Array) -> Array:
        state = lesson.transition.state
        delta = 1 / lesson.valid.sum() if self.delta is None else self.delta
        epsilon, target = memory[state], jnp.tanh(jnp.abs(change) / (2 * self.sigma))
        return memory.at[state].set(epsilon + delta * (target - epsilon))


class VDBESoftmax(NormalisedSoftmax, VDBE):
    """VDBE that explores by the normalised Softmax (Algorithm 1 of Tokic and Palm 2011)."""
