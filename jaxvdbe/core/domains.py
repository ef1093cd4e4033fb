"""The ranges of hyper-parameters: their checks, and their changes of variables."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxvdbe.core.errors import Refusal


@dataclass(frozen=True)
class Domain:
    """An interval of finite numbers. A finite upper end belongs to it."""

    low: float = -np.inf
    high: float = np.inf
    includes_low: bool = True

    def __post_init__(self) -> None:
        if not self.low <= self.high:
            raise Refusal(f"a domain cannot go from {self.low:g} to {self.high:g}")

    def __str__(self) -> str:
        if self._has_both_ends:
            return f"in {'[' if self.includes_low else '('}{self.low:g}, {self.high:g}]"
        if np.isfinite(self.high):
            return f"at most {self.high:g}"
        if np.isfinite(self.low):
            return f"{'at least' if self.includes_low else 'greater than'} {self.low:g}"
        return "finite"

    @property
    def _has_both_ends(self) -> bool:
        return bool(np.isfinite(self.low) and np.isfinite(self.high))

    def contains(self, x: Any) -> Any:
        above = x >= self.low if self.includes_low else x > self.low
        return above & (x <= self.high) & (abs(x) < np.inf)

    def at_bound(self, x: Any) -> Any:
        return (x == self.low) | (x == self.high)

    def to_free(self, x: Any, xp: Any = jnp) -> Any:
        """Map the inside of the interval onto all real numbers: by logit, log or not at all."""
        if self._has_both_ends:
            return xp.log(x - self.low) - xp.log(self.high - x)
        if np.isfinite(self.high):
            return -xp.log(self.high - x)
        return xp.log(x - self.low) if np.isfinite(self.low) else x

    def clip_free(self, u: Array) -> Array:
        """Keep the free variable where float32 does not round its value to a bound."""
        if np.isfinite(self.high):
            return jnp.clip(u, -60, 14)
        return jnp.clip(u, -60, 60) if np.isfinite(self.low) else u

    def from_free(self, u: Array) -> Array:
        """The inverse of `to_free`."""
        if self._has_both_ends:
            return self.low + (self.high - self.low) * jax.nn.sigmoid(u)
        if np.isfinite(self.high):
            return self.high - jnp.exp(-u)
        return self.low + jnp.exp(u) if np.isfinite(self.low) else u

    def stretch(self, x: Array) -> Array:
        """dx/du, where u is the free variable."""
        if self._has_both_ends:
            return (x - self.low) * (self.high - x) / (self.high - self.low)
        if np.isfinite(self.high):
            return self.high - x
        return x - self.low if np.isfinite(self.low) else jnp.ones_like(x)


REAL = Domain()
POSITIVE = Domain(0, includes_low=False)
NON_NEGATIVE = Domain(0)
UNIT = Domain(0, 1)
