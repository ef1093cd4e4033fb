"""ε-BMC: ε by Bayesian model combination (Gimelfarb, Sanner and Lee 2019)."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxvdbe.core import rows
from jaxvdbe.core.component import Number, hyper
from jaxvdbe.core.domains import POSITIVE
from jaxvdbe.core.transition import Lesson, View
from jaxvdbe.strategies.base import Mixture

_GAMMA_PRIOR = 500


class Belief(NamedTuple):
    """A Beta distribution over ε, and the moments of the targets G seen so far."""

    uniform: Array  # A
    greedy: Array  # B
    seen: Array
    mean: Array
    variance: Array


class EpsilonBMC(Mixture):
    """ε-greedy with one ε = A / (A + B), from A = `prior` and B = `prior` + 0.01.

    Each step weighs how well the uniform target Gu and the greedy target Gq predict
    G = (1 - ε) Gq + ε Gu, and matches a Beta distribution to the posterior's moments.
    """

    prior: Number = hyper(POSITIVE, default=1.0, smooth=True)

    def init(self, states: int, actions: int) -> Belief:
        prior, zero = jnp.asarray(self.prior, float), jnp.zeros(())
        return Belief(prior, prior + 0.01, jnp.int32(0), zero, zero)

    def exploration(self, memory: Belief, view: View) -> Array:
        return memory.uniform / (memory.uniform + memory.greedy)

    def update(self, memory: Belief, lesson: Lesson, change: Array) -> Belief:
        reward, (q, valid, *_) = lesson.transition.reward, lesson.ahead
        greedy = reward + lesson.discount * rows.highest(q, valid)
        uniform = reward + lesson.discount * (rows.normalised(valid) * q).sum()
        target = greedy + self.exploration(memory, lesson.ahead) * (uniform - greedy)
        memory = _with_target(memory, target)
        return _with_evidence(memory, _likelihood_ratio(memory, target - uniform, target - greedy))


def _with_target(belief: Belief, target: Array) -> Belief:
    """Welford's update of the count t, the mean μ and the population variance v."""
    seen = belief.seen + 1
    mean = belief.mean + (target - belief.mean) / seen
    variance = belief.variance + ((target - belief.mean) * (target - mean) - belief.variance) / seen
    return belief._replace(seen=seen, mean=mean, variance=variance)


def _likelihood_ratio(belief: Belief, uniform_error: Array, greedy_error: Array) -> Array:
    """eq / eu for Student's t with 2a degrees of freedom and scale √(b / a).

    a = 500 + t / 2 and b = 500 + (t / 2)(v + μ² / (1 + t)).
    """
    half = belief.seen / 2
    b = _GAMMA_PRIOR + half * (belief.variance + belief.mean**2 / (1 + belief.seen))
    excess = (uniform_error**2 - greedy_error**2) / (2 * b + greedy_error**2)
    return jnp.exp(jnp.minimum((_GAMMA_PRIOR + half + 0.5) * jnp.log1p(excess), 60))


def _with_evidence(belief: Belief, ratio: Array) -> Belief:
    """The Beta with the mean and variance of w Beta(A + 1, B) + (1 - w) Beta(A, B + 1)."""
    a, b = belief.uniform, belief.greedy
    w, n = a / (a + b * ratio), a + b
    spread = (w * (a + 1) * b + (1 - w) * a * (b + 1)) / (n + 2) + w * (1 - w)
    a, b = a + w, b + (1 - w)
    scale = (a * b / spread - 1) / (n + 1)
    return belief._replace(uniform=a * scale, greedy=b * scale)
