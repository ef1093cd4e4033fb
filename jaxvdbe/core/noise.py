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

from jaxvdbe.core.errors import Refusal
from jaxvdbe.core.settings import is_key

Words = tuple[Any, Any]
"""A key as two uint32 words."""

OPEN_STREAMS = 13
_STREAMS = 16
_KEY_STREAM, _ACTION_STREAM, _COIN_STREAM = range(OPEN_STREAMS, _STREAMS)
MAX_EPISODE_STEPS = 2**32 // _STREAMS - 1
_OWNERS = ("env", "learner", "strategy")
_NO_EPISODE = np.uint32(2**32 - 2)  # No run gets so far, and -1 is the address of its start.


def threefry(key: Words, x: Any, y: Any) -> tuple[Any, Any]:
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
    if not is_key(key) and not key.ndim:
        raise Refusal("key must be a JAX key, such as jax.random.key(0), not a number")
    return key


def key_words(key: Array) -> Words:
    """Two uint32 words that stand for a JAX key of any kind."""
    data = jax.random.key_data(checked_key(key))
    if data.ndim != 1:
        raise Refusal(f"key must be one key, not {data.shape[:-1]}: use jax.vmap for many")
    if data.shape == (2,):
        return data[0], data[1]
    words = jax.random.bits(key, (2,), jnp.uint32)
    if data.shape == (4,):  # JAX makes a key of the kind "rbg" by repeating the default key.
        words = jnp.where((data[:2] == data[2:]).all(), data[:2], words)
    return words[0], words[1]


def seed_words(key: Array, seeds: Any) -> Words:
    """The keys `fold_in(key, seed)`, as two uint32 arrays [seed]."""
    return jax.vmap(lambda seed: key_words(jax.random.fold_in(checked_key(key), seed)))(seeds)


class Noise(NamedTuple):
    """The random numbers of one owner in one step.

    Streams 0 to 12 are independent of each other. Asking one stream twice gives the same bits.
    """

    words: Words
    episode: Any
    age: Any

    def bits(self, stream: int = 0) -> Array:
        """32 random bits."""
        if not 0 <= stream < OPEN_STREAMS:
            raise Refusal(f"stream must be from 0 to {OPEN_STREAMS - 1}, got {stream}")
        return _hash(self, stream)[0]

    def uniform(self, stream: int = 0) -> Array:
        """A multiple of 2⁻²⁴ in [0, 1)."""
        return _as_uniform(self.bits(stream))

    def normal(self, stream: int = 0) -> Array:
        """A standard normal number, by inversion at the middle of `uniform`'s cell."""
        odd = (self.bits(stream) >> 7 | 1).astype(jnp.int32) - 2**24
        return 2**0.5 * lax.erf_inv(odd * 2.0**-24)

    @property
    def key(self) -> Array:
        """A key for `jax.random`, which draws anything, but more slowly."""
        return jax.random.wrap_key_data(jnp.stack(_hash(self, _KEY_STREAM)), impl="threefry2x32")


class Draws(NamedTuple):
    """All random numbers of one step of a run. No two owners share any."""

    words: Words  # the run's key
    episode: Any
    age: Any

    def of(self, owner: str) -> Noise:
        """The numbers of "env", which has the run's key, or of "learner" or "strategy"."""
        number = np.uint32(_OWNERS.index(owner))
        words = _traced_once(self.words, _NO_EPISODE, number) if number else self.words
        return Noise(words, self.episode, self.age)

    @property
    def for_action(self) -> Array:
        """The uniform number that picks the action."""
        return _as_uniform(_hash(self, _ACTION_STREAM)[0])

    @property
    def coin(self) -> Array:
        """The uniform number that goes with the transition."""
        return _as_uniform(_hash(self, _COIN_STREAM)[0])


def _hash(address: Noise | Draws, stream: int) -> Words:
    episode, age = (jnp.asarray(x).astype(jnp.uint32) for x in (address.episode, address.age))
    return _traced_once(address.words, episode, age * np.uint32(_STREAMS) + np.uint32(stream))


def _as_uniform(bits: Array) -> Array:
    return (bits >> 8).astype(jnp.int32) * 2.0**-24
