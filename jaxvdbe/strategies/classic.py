"""Strategies without a memory."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxvdbe.core import rows
from jaxvdbe.core.component import Number, hyper
from jaxvdbe.core.domains import POSITIVE, UNIT, Domain
from jaxvdbe.core.errors import Refusal
from jaxvdbe.core.transition import View
from jaxvdbe.strategies.base import Boltzmann, Mixture, Strategy


class Greedy(Strategy):
    """Uniform over the actions of exactly the highest value."""

    def probabilities(self, memory: Any, view: View) -> Array:
        return rows.greedy(view.q, view.valid)


class EpsilonGreedy(Mixture):
    """With probability ε any valid action, the greedy one included, and otherwise greedy.

    >>> EpsilonGreedy(0.2).probabilities(None, View.of([1, 3, 3, 0])).round(2)
    Array([0.05, 0.45, 0.45, 0.05], dtype=float32)
    """

    epsilon: Number = hyper(UNIT, default=0.1, smooth=True)

    def exploration(self, memory: Any, view: View) -> Array:
        return jnp.asarray(self.epsilon)


class DecayingEpsilon(Mixture):
    """ε-greedy with ε · decay^episode, where episodes count from 0."""

    epsilon: Number = hyper(UNIT, default=1.0, smooth=True)
    decay: Number = hyper(Domain(0, 1, includes_low=False), default=0.99, smooth=True)

    def exploration(self, memory: Any, view: View) -> Array:
        return self.epsilon * jnp.exp(view.episode * jnp.log(self.decay))


class Softmax(Boltzmann):
    """π ∝ exp((Q - max Q) / τ), on the raw values (Eq. 5 of Tokic and Palm 2011)."""

    tau: Number = hyper(POSITIVE, default=1.0, smooth=True)

    def beta(self, view: View) -> Array:
        return 1 / self.tau


class NormalisedSoftmax(Mixture):
    """An exploratory draw: Softmax at τ of Q, scaled to span [norm_min, norm_max].

    Equal values give the uniform draw.
    """

    tau: Number = hyper(POSITIVE, default=1.0, kw_only=True, smooth=True)
    norm_min: Number = hyper(default=-1.0, kw_only=True, smooth=True)
    norm_max: Number = hyper(default=1.0, kw_only=True, smooth=True)

    def check(self) -> None:
        if np.max(self.norm_min) >= np.min(self.norm_max):
            raise Refusal(f"norm_min must be below norm_max, got {self.norm_min}")

    def is_possible(self) -> Array:
        return jnp.max(jnp.asarray(self.norm_min)) < jnp.min(jnp.asarray(self.norm_max))

    def explore(self, view: View) -> Array:
        spread = rows.highest(view.q, view.valid) + rows.highest(-view.q, view.valid)
        beta = (self.norm_max - self.norm_min) / (self.tau * jnp.where(spread > 0, spread, 1))
        return rows.softmax(view.q, view.valid, jnp.minimum(beta, jnp.finfo(beta.dtype).max))


class MaxBoltzmann(NormalisedSoftmax, EpsilonGreedy):
    """ε-greedy that explores by the normalised Softmax (Wiering 1999).

    Tokic and Palm (2011) describe that normalising for VDBE-Softmax only. It is used here too, so
    that the two strategies differ in nothing but ε.
    """
