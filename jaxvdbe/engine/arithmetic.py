"""Telling apart two CPUs whose runs would differ."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxvdbe.core.hashing import hash_of_arrays
from jaxvdbe.core.settings import in_precision
from jaxvdbe.engine.running import compile_alone


@functools.cache
def cpu_arithmetic() -> str:
    """A short hash of the bits that XLA gets here from operations whose rounding is not fixed.

    Those depend on the instructions that the CPU has, on its maker, and on XLA's flags.
    """

    def sample(x: Array) -> Array:
        each = x * (x + 3) + 0.1, lax.rsqrt(x), jnp.exp(x), jnp.log(x), jnp.tanh(x), 3 / x
        return jnp.stack([*each, jnp.full_like(x, (x * x).sum())])

    x = np.arange(1, 257, dtype=np.float32) / np.float32(53)
    with in_precision("float32"):
        return hash_of_arrays(np.asarray(compile_alone(jax.jit(sample).lower(x))(x)))[:6]
