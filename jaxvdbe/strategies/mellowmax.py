"""The maximum-entropy Mellowmax policy (Asadi and Littman 2017)."""

import jax.numpy as jnp
from jax import Array, lax

from jaxvdbe.core import rows
from jaxvdbe.core.component import Number, hyper
from jaxvdbe.core.domains import POSITIVE
from jaxvdbe.core.transition import View
from jaxvdbe.strategies.base import Boltzmann

_MAX_ITERATIONS = 40


class Mellowmax(Boltzmann):
    """Softmax at the β whose expected value is m = log(mean(exp(ω Q))) / ω.

    That β solves Σ (Q - m) exp(β (Q - m)) = 0, and lies between 0 and ω.
    """

    omega: Number = hyper(POSITIVE, default=1.0, smooth=True)

    def beta(self, view: View) -> Array:
        scaled = jnp.where(view.valid, rows.logits(view.q, view.valid, self.omega), 0)
        mellow = jnp.log1p(jnp.expm1(scaled).sum() / view.valid.sum())
        gaps = jnp.where(view.valid, scaled - mellow, 0)
        # One more Newton step from the root gives the derivative of the implicit function.
        share = _solve(lax.stop_gradient(gaps))
        imbalance, slope = _imbalance(gaps, share)
        return self.omega * jnp.clip(share - imbalance / slope, 0, 1)


def _imbalance(gaps: Array, share: Array) -> tuple[Array, Array]:
    """log(positive terms / negative terms) of Σ d exp(share · d), and its slope in `share`.

    It is nearly linear in `share` = β / ω, where the sum itself is exponential.
    """
    solvable = (gaps > 0).any() & (gaps < 0).any()
    shift = jnp.where(solvable, rows.highest(gaps, gaps < 0), 0)
    terms = jnp.abs(gaps) * jnp.exp(share * jnp.where(gaps < 0, gaps - shift, gaps))
    above, below = jnp.where(gaps > 0, terms, 0), jnp.where(gaps < 0, terms, 0)
    up, down = (jnp.where(solvable, side.sum(), 1) for side in (above, below))
    slope = jnp.where(solvable, (above * gaps).sum() / up - (below * gaps).sum() / down, 1)
    return jnp.log(up / down) - share * shift, jnp.maximum(slope, 1e-18)


def _solve(gaps: Array) -> Array:
    """β / ω by Newton's method, which bisects when a step leaves the bracket."""
    tolerance = jnp.finfo(gaps.dtype).eps ** 0.25

    def improve(search: tuple[Array, ...]) -> tuple[Array, ...]:
        share, low, high, _, count = search
        imbalance, slope = _imbalance(gaps, share)
        low, high = jnp.where(imbalance < 0, share, low), jnp.where(imbalance > 0, share, high)
        newton = share - imbalance / slope
        share = jnp.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
        return share, low, high, jnp.abs(imbalance), count + 1

    def unsettled(search: tuple[Array, ...]) -> Array:
        return (search[3] > tolerance) & (search[4] < _MAX_ITERATIONS)

    zero, one = jnp.zeros((), gaps.dtype), jnp.ones((), gaps.dtype)
    start: tuple[Array, ...] = zero, zero, one, one, jnp.int32(0)
    return lax.while_loop(unsettled, improve, start)[0]
