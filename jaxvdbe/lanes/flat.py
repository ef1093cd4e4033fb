"""Reads, writes and a loop condition that stay cheap under any number of `vmap`s."""

import functools
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

DROP = -1
"""The index of a write that is not to happen."""

MAX_ENTRIES = 2**31 - 1
"""Flat indices are 32 bits wide, which bounds one table over all lanes."""


@functools.cache
def reader(width: int) -> Callable[[Array, Array], Array]:
    """`read(table, index)`: the `width` entries from each flat position, as a new last axis.

    The caller keeps them in range.
    """

    @custom_vmap
    def read(table: Array, index: Array) -> Array:
        if index.size == 1:
            return read(table, _paired(index, 0))[0].reshape(*index.shape, width)
        numbers = lax.GatherDimensionNumbers((index.ndim,), (), (0,))
        # Indices that lie in memory are loaded faster than they are taken out of a vector.
        index = lax.optimization_barrier(lax.expand_dims(index, [index.ndim]))
        return lax.gather(table.ravel(), index, numbers, (width,), mode="promise_in_bounds")

    @read.def_vmap
    def _(lanes: int, batched: list[bool], table: Array, index: Array) -> tuple[Array, bool]:
        (index,) = _in_each_lane(lanes, batched[1:], [index])
        return read(table, index + _lane_offsets(table, index) if batched[0] else index), True

    return read


@custom_vmap
def write(table: Array, index: Array, value: Array) -> Array:
    """`table` with `value` at the distinct flat positions `index`, except where that is `DROP`."""
    if index.size == 1:
        return write(table, _paired(index, DROP), jnp.broadcast_to(value.ravel(), 2))
    numbers = lax.ScatterDimensionNumbers((), (0,), (0,))
    index = lax.expand_dims(index, [index.ndim])
    flat = lax.scatter(table.ravel(), index, value, numbers, unique_indices=True, mode="drop")
    return flat.reshape(table.shape)


@custom_vmap
def peek(table: Array) -> Array:
    """One entry of one lane's table: the cheapest way to depend on the table."""
    return table.ravel()[0]


@custom_vmap
def in_any_lane(flag: Array) -> Array:
    """Whether `flag` holds in some lane.

    A `while_loop` whose condition differs between lanes copies its whole carry at each turn.
    """
    return flag


@write.def_vmap
def _write_lanes(lanes: int, batched: list[bool], *arguments: Array) -> tuple[Array, bool]:
    table, index, value = _in_each_lane(lanes, batched, arguments)
    index = lax.select(index == DROP, index, index + _lane_offsets(table, index))
    return write(table, index, value), True


@peek.def_vmap
def _peek_lanes(lanes: int, batched: list[bool], table: Array) -> tuple[Array, bool]:
    return peek(table), False


@in_any_lane.def_vmap
def _any_of_lanes(lanes: int, batched: list[bool], flag: Array) -> tuple[Array, bool]:
    return in_any_lane(flag.any()), False


def _paired(index: Array, idle: int) -> Array:
    """XLA turns an access at one index into slices, which it may fuse so that the table must be
    copied. An idle second index prevents that."""
    return jnp.where(jnp.arange(2) == 0, index.ravel(), idle)


def _in_each_lane(lanes: int, batched: Sequence[bool], arrays: Sequence[Array]) -> list[Array]:
    return [x if b else lax.broadcast(x, [lanes]) for x, b in zip(arrays, batched, strict=True)]


def _lane_offsets(table: Array, index: Array) -> Array:
    if table.size > MAX_ENTRIES:
        raise ValueError(
            f"a table of {table.size:,} entries over all runs is past the limit of "
            f"{MAX_ENTRIES:,}: batch fewer runs, or use sweep, which tiles them"
        )
    return lax.broadcasted_iota(jnp.int32, index.shape, 0) * (table.size // len(table))
