"""Random numbers addressed by run, episode, step and stream.

Each number is Threefry-2x32, JAX's default generator, of the run's key and that address. So a
run does not depend on how it is batched or sliced, a draw that is not used costs nothing, and
two settings with one seed meet the same numbers at the start of every episode.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

STREAMS = 16
ENVIRONMENT_STREAMS = 13
KEY_STREAM, ACTION_STREAM, LEARNER_STREAM = range(ENVIRONMENT_STREAMS, STREAMS)
MAX_EPISODE_STEPS = 2**32 // STREAMS - 1


def threefry(key: tuple[Any, Any], x: Any, y: Any) -> tuple[Any, Any]:
    """Threefry-2x32 with 20 rounds (Salmon et al. 2011), on uint32 arrays of JAX or NumPy.

    JAX's own runs as a rolled loop on a CPU, which XLA cannot fuse into a step.
    """
    words = (*key, key[0] ^ key[1] ^ np.uint32(0x1BD11BDA))
    x, y = x + words[0], y + words[1]
    for group in range(1, 6):
        for turn in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            x = x + y
            y = x ^ (y << np.uint32(turn) | y >> np.uint32(32 - turn))
        x, y = x + words[group % 3], y + words[(group + 1) % 3] + np.uint32(group)
    return x, y


_traced_once = jax.jit(threefry)


def sweep_words(seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The words of `fold_in(key(0), seed)` for uint32 `seeds`, with nothing to compile."""
    zeros = np.zeros_like(seeds)
    return threefry((zeros, zeros), zeros, seeds)


def checked_key(key: Array) -> Array:
    if not jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key) and not key.ndim:
        raise ValueError("key must be a JAX key, such as jax.random.key(0), not a number")
    return key


def key_words(key: Array) -> tuple[Array, Array]:
    """Two uint32 words that stand for a JAX key of any kind."""
    data = jax.random.key_data(checked_key(key))
    if data.ndim != 1:
        raise ValueError(f"key must be one key, not {data.shape[:-1]}: use jax.vmap for many")
    first, second = data if data.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32)
    return first, second


class Noise(NamedTuple):
    """The random numbers of one step.

    Streams 0 to 12 are independent of each other. Asking one stream twice gives the same bits.
    """

    words: tuple[Array, Array]
    episode: Any
    age: Any

    def _hash(self, stream: int) -> tuple[Array, Array]:
        if not 0 <= stream < STREAMS:
            raise ValueError(f"stream must be from 0 to {ENVIRONMENT_STREAMS - 1}, got {stream}")
        episode, age = (jnp.asarray(x).astype(jnp.uint32) for x in (self.episode, self.age))
        return _traced_once(self.words, episode, age * np.uint32(STREAMS) + np.uint32(stream))

    def bits(self, stream: int = 0) -> Array:
        """32 random bits."""
        return lax.optimization_barrier(self._hash(stream)[0])

    def uniform(self, stream: int = 0) -> Array:
        """A multiple of 2⁻²⁴ in [0, 1)."""
        return (self.bits(stream) >> 8).astype(jnp.int32) * 2.0**-24

    def normal(self, stream: int = 0) -> Array:
        """A standard normal number, by inversion at the middle of `uniform`'s cell."""
        odd = (self.bits(stream) >> 7 | 1).astype(jnp.int32) - 2**24
        return 2**0.5 * lax.erf_inv(odd * 2.0**-24)

    @property
    def key(self) -> Array:
        """A key for `jax.random`, which draws anything, but more slowly."""
        return jax.random.wrap_key_data(jnp.stack(self._hash(KEY_STREAM)), impl="threefry2x32")
