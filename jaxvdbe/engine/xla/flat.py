"""Reads, writes and a loop condition that stay cheap under any number of `vmap`s."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxvdbe.core.errors import Refusal
from jaxvdbe.engine.xla.compiling import fuses_loops

_IN_CACHE = 4096  # rows

DROP = -1
"""The index of a write that is not to happen."""

MAX_ENTRIES = 2**31 - 1
"""Flat indices are 32 bits wide, which bounds one table over all lanes."""


@functools.cache
def reader(width: int) -> Callable[[Array, Array], list[Array]]:
    """`read(table, index)`: the `width` entries from each flat position, as one array for each.

    The caller keeps them in range.
    """

    @custom_vmap
    def read(table: Array, index: Array) -> list[Array]:
        if index.size == 1:
            return [x[0].reshape(index.shape) for x in read(table, _paired(index, 0))]
        numbers = lax.GatherDimensionNumbers((index.ndim,), (), (0,))
        # Indices that lie in memory are loaded faster than they are taken out of a vector, and
        # XLA checks only one end of those that have no sign.
        index = lax.optimization_barrier(lax.expand_dims(index.astype(jnp.uint32), [index.ndim]))
        runs = lax.gather(table.ravel(), index, numbers, (width,), mode="promise_in_bounds")
        # Without the barrier, XLA would read again wherever an entry is used, and would copy the
        # table to keep such a late read clear of a write.
        runs = lax.optimization_barrier(runs)
        if width == 1 or index.size > _IN_CACHE or not fuses_loops():
            return [runs[..., k] for k in range(width)]
        # Rows are turned into columns once, and not by each of their users.
        columns = lax.optimization_barrier(jnp.moveaxis(runs, -1, 0).ravel())
        return [column.reshape(runs.shape[:-1]) for column in jnp.split(columns, width)]

    @read.def_vmap
    def _(lanes: int, batched: list[bool], table: Array, index: Array) -> Any:
        (index,) = _in_each_lane(lanes, batched[1:], [index])
        index = index + _lane_offsets(table, index) if batched[0] else index
        return read(table, index), [True] * width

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
        raise Refusal(
            f"a table of {table.size:,} entries over all runs is past the limit of "
            f"{MAX_ENTRIES:,}: batch fewer runs, or use sweep, which tiles them"
        )
    return lax.broadcasted_iota(jnp.int32, index.shape, 0) * (table.size // len(table))
