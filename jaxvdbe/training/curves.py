"""Sums over the bins of a budget."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxvdbe.envs.base import Environment
from jaxvdbe.training.budgets import Episodes, Place

_SHORT_SUM = 1024


class Curve(NamedTuple):
    """The sum of one quantity in each bin."""

    sums: Array  # [bin], of the bins that are complete
    total: Array  # of the current bin
    lost: Array | None  # Kahan's compensation, where a bin is so long that rounding would add up

    @classmethod
    def empty(cls, env: Environment, budget: Episodes, dtype: Any = float) -> "Curve":
        zero = jnp.zeros((), dtype)
        drifts = dtype is float and budget.most_steps_in_a_bin(env) > _SHORT_SUM
        return cls(jnp.zeros(budget.bins, dtype), zero, zero if drifts else None)

    def add(self, amount: Array, place: Place) -> "Curve":
        if self.lost is None:
            total, lost = self.total + amount, None
        else:
            amount -= self.lost
            total = self.total + amount
            lost = total - self.total - amount
        sums = lax.cond(
            place.is_last, lambda: self.sums.at[place.bin].set(total), lambda: self.sums
        )
        total, lost = jax.tree.map(lambda x: jnp.where(place.is_last, 0, x), (total, lost))
        return Curve(sums, total, lost)
