"""How large one run is, and how many lanes suit a device."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxvdbe.core.setup import Setup
from jaxvdbe.engine.xla.compiling import fuses_loops
from jaxvdbe.engine.xla.flat import MAX_ENTRIES
from jaxvdbe.training.program import Program

BLOCK = 32
"""Work is counted in blocks of this many turns."""

FOREVER = 2**31 - 1
"""As a number of blocks or of turns, it means no limit."""

_CPU_CACHE_BYTES = 2**20
_CPU_TILE_BYTES = 2**25
_ACCELERATOR_LANES = 2**20


class Shapes(NamedTuple):
    """The shapes and types of one run's arrays."""

    carry: Any
    results: Any


def run_shapes(program: Program, setup: Setup) -> Shapes:
    return _carry_and_results.eval_shape(program, setup)


@functools.partial(jax.jit, static_argnums=0)
def _carry_and_results(program: Program, setup: Setup) -> Shapes:
    carry = program.begin(setup, (jnp.uint32(0), jnp.uint32(0)))
    return Shapes(carry, program.finish(setup, carry))


def size_in_bytes(shapes: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def default_device() -> Any:
    chosen = jax.config.jax_default_device
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)[0]
    return chosen


def memory_of(device: Any) -> int:
    return (device.memory_stats() or {}).get("bytes_limit", 2**32)


def cpu_lanes(runs: int, shapes: Shapes) -> int:
    """How many lanes suit one core. A few runs go faster one by one than as a short vector."""
    # Curves are only written, and need no room in the cache.
    in_cache = max(_CPU_CACHE_BYTES // size_in_bytes(shapes.carry.state), 16)
    # Lanes idle while the last runs finish, so the widest tile needs many runs to pay.
    widest = min(in_cache, 128 if runs >= 1200 else 64) if fuses_loops() else 512
    most = min(widest, _CPU_TILE_BYTES // size_in_bytes(shapes))
    if min(runs, most) <= 2:
        return 1
    return min(max(8, 1 << (runs - 1).bit_length()), 1 << most.bit_length() - 1)


def accelerator_lanes(shapes: Shapes, scratch_bytes: int, memory: int) -> int:
    """The most runs that a GPU takes at once."""
    largest = max(leaf.size for leaf in jax.tree.leaves(shapes))
    # XLA needs room for temporaries beside the carry and the results.
    by_memory = memory // (4 * size_in_bytes(shapes) + scratch_bytes)
    return max(1, min(_ACCELERATOR_LANES, by_memory, MAX_ENTRIES // largest))
