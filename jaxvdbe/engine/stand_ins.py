"""Some of JAX's primitives in terms of simpler ones, so that no back end needs a rule for them.

Each function takes the operands of its primitive, and the parameters that it understands.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxvdbe.core.noise import Words, threefry
from jaxvdbe.engine.access import clamped


def as_scatter(table: Any, update: Any, *starts: Any) -> Any:
    """`dynamic_update_slice`."""
    axes = tuple(range(table.ndim))
    rooms = np.subtract(table.shape, update.shape).tolist()
    corner = jnp.stack([clamped(start, room) for start, room in zip(starts, rooms, strict=True)])
    return lax.scatter(table, corner, update, lax.ScatterDimensionNumbers(axes, (), axes))


def scan_counts(operands: Sequence[Any], params: dict[str, Any]) -> tuple[int, int]:
    """How many operands of a scan stay fixed, and how many are carried. The rest are scanned."""
    if params.get("ft_in") is None:  # As JAX 0.10 says it.
        return params["num_consts"], params["num_carry"]
    fixed, carried, _ = params["ft_in"].update(operands).unpack()
    return len(list(fixed)), len(list(carried))


def as_while(
    *operands: Any,
    jaxpr: Any,
    length: int,
    reverse: bool,
    unroll: Any,
    ft_in: Any = None,
    ft_out: Any = None,
    num_consts: int = 0,
    num_carry: int = 0,
) -> list[Any]:
    """`scan`."""
    counts = {"ft_in": ft_in, "num_consts": num_consts, "num_carry": num_carry}
    fixed, carried = scan_counts(operands, counts)

    def one_round(loop: tuple[Any, list[Any], list[Any]]) -> tuple[Any, list[Any], list[Any]]:
        count, carry, stacks = loop
        at = length - 1 - count if reverse else count
        scanned = [x[at] for x in operands[fixed + carried :]]
        results = jax.core.eval_jaxpr(
            jaxpr.jaxpr, jaxpr.consts, *operands[:fixed], *carry, *scanned
        )
        stacks = [x.at[at].set(y) for x, y in zip(stacks, results[carried:], strict=True)]
        return count + 1, results[:carried], stacks

    empty = [jnp.zeros((length, *x.shape), x.dtype) for x in jaxpr.out_avals[carried:]]
    start = np.int32(0), list(operands[fixed : fixed + carried]), empty
    _, carry, stacks = lax.while_loop(lambda loop: loop[0] < length, one_round, start)
    return carry + stacks


def _hashed_counts(keys: Array, shape: Sequence[int]) -> Words:
    """Threefry of 0, 1, 2 and so on under each key, shaped [*keys, *shape]."""
    words = lax.expand_dims(jax.random.key_data(keys), range(-1 - len(shape), -1))
    counts = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape((1,) * keys.ndim + (*shape,))
    return threefry((words[..., 0], words[..., 1]), jnp.zeros_like(counts), counts)


def _as_keys(words: Words) -> Array:
    return jax.random.wrap_key_data(jnp.stack(words, -1), impl="threefry2x32")


def _random_bits(keys: Array, *, bit_width: int, shape: Any, num_streams: int = 1) -> Array:
    first, second = _hashed_counts(keys, shape)
    if bit_width == 64:
        return first.astype(np.uint64) << 32 | second.astype(np.uint64)
    return (first ^ second).astype(f"uint{bit_width}")


def _random_split(keys: Array, *, shape: Any) -> Array:
    return _as_keys(_hashed_counts(keys, shape))


def _random_fold_in(keys: Array, numbers: Array) -> Array:
    words = jax.random.key_data(keys)
    return _as_keys(threefry((words[..., 0], words[..., 1]), jnp.zeros_like(numbers), numbers))


def _random_seed(seeds: Array, *, impl: Any) -> Array:
    high = seeds >> 32 if seeds.dtype.itemsize == 8 else jnp.zeros_like(seeds)
    return _as_keys((high.astype(np.uint32), seeds.astype(np.uint32)))


RANDOM: dict[str, Callable[..., Array]] = {
    "random_bits": _random_bits,
    "random_fold_in": _random_fold_in,
    "random_seed": _random_seed,
    "random_split": _random_split,
}
"""For JAX's default kind of key, under its default settings."""
