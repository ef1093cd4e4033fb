"""JAX's indexing primitives as flat reads and writes of single entries."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxvdbe.lanes import flat
from jaxvdbe.lanes.scalars import collect, each, is_split, split

# The entries of one lane's table from which its accesses wait their turn. A tile's table may be
# past XLA's 256 KiB from the first. Waiting slows reads, so they do it only where tiles are
# narrow and the loss of the kernel would cost most.
_LARGE_TO_WRITE, _LARGE_TO_READ = 448, 8192


class Indexer:
    """The rules for one step. Each returns None for a form that it does not cover.

    XLA gives up its one kernel for a loop in which two operations on large tables could run at
    the same time. So each waits for the one before, through an index that seems to depend on it.
    """

    def __init__(self, never: Array) -> None:
        self.never = never
        self.previous: Any = None

    def dynamic_slice(self, table: Any, *starts: Any, slice_sizes: Any, **_: Any) -> np.ndarray:
        """`table[i]` or `table[i, j]`."""
        return self._load(table, starts, slice_sizes)

    def gather(self, table: Any, indices: Any, *, dimension_numbers: Any, **params: Any) -> Any:
        """`table[indices]`, along the first axis."""
        batch, window = indices.shape[:-1], (1, *table.shape[1:])
        offsets = tuple(range(len(batch), len(batch) + table.ndim - 1))
        if (
            dimension_numbers != lax.GatherDimensionNumbers(offsets, (0,), (0,))
            or tuple(params["slice_sizes"]) != window
            or params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
        ):
            return None
        rows = [self._load(table, [index], window) for index in split(indices).flat]
        return np.stack(rows).reshape((*batch, *table.shape[1:]))

    def scatter(self, table: Any, index: Any, value: Any, *, add: bool, **params: Any) -> Any:
        """`table.at[i].set(value)` or `table.at[i, j].add(value)`, and the like."""
        leading = tuple(range(index.shape[-1]))
        plain = lax.ScatterDimensionNumbers(tuple(range(np.ndim(value))), leading, leading)
        if (
            index.ndim != 1
            or np.shape(value) != table.shape[len(leading) :]
            or params["dimension_numbers"] != plain
            or params["mode"] == lax.GatherScatterMode.CLIP
        ):
            return None
        starts, window = list(split(index)), (1,) * len(leading) + np.shape(value)
        inside = functools.reduce(lax.bitwise_and, map(_below, starts, table.shape))
        positions, values = _positions(table.shape, starts, window), split(value).reshape(window)
        if add:
            values = each(lax.add, self._load(table, starts, window), values)
        for position, entry in zip(positions, values.flat, strict=True):
            table = self._store(table, lax.select(inside, position, np.int32(flat.DROP)), entry)
        return table

    def _load(self, table: Any, starts: Sequence[Any], window: Sequence[int]) -> np.ndarray:
        if is_split(table):
            positions = _positions(table.shape, starts, window)
            return collect((_pick(table, position) for position in positions), tuple(window))
        cut = max((axis for axis, size in enumerate(window) if size < table.shape[axis]), default=0)
        width = math.prod(window[cut:])  # of an unbroken run of entries, which is read at once
        runs = [
            self._read(table, at, width) for at in _positions(table.shape, starts, window, width)
        ]
        return np.concatenate(runs).reshape(window)

    def _read(self, table: Array, position: Any, width: int) -> np.ndarray:
        large = table.size >= _LARGE_TO_READ
        position = self._in_turn(position) if large else position
        # Without the barrier, XLA would read again wherever an entry is used, and would copy the
        # table to keep such a late read clear of a write.
        run = split(lax.optimization_barrier(flat.reader(width)(table, position)))
        self.previous = run[0] if large else self.previous
        return run

    def _store(self, table: Any, position: Any, value: Any) -> Any:
        if is_split(table):
            hits = (lax.eq(position, np.int32(i)) for i in range(table.size))
            return each(lax.select, collect(hits, table.shape), value, table)
        if table.size < _LARGE_TO_WRITE:
            return flat.write(table, position, jnp.asarray(value))
        table = flat.write(table, self._in_turn(position), jnp.asarray(value))
        self.previous = lax.optimization_barrier(flat.peek(table))
        return table

    def _in_turn(self, position: Any) -> Any:
        if self.previous is None:
            return position
        return position + (self.never & (self.previous != 0)).astype(np.int32)


def _below(index: Any, size: int) -> Any:
    """0 <= index < size."""
    return lax.lt(lax.convert_element_type(index, np.uint32), np.uint32(size))


def _corner(shape: Sequence[int], starts: Sequence[Any], window: Sequence[int]) -> Any:
    """The flat position of a window's first entry, moved inside the table as JAX does."""
    terms = []
    for axis, start in enumerate(starts):
        if room := shape[axis] - window[axis]:
            start = lax.clamp(
                np.int32(0), lax.convert_element_type(start, np.int32), np.int32(room)
            )
            stride = math.prod(shape[axis + 1 :])
            terms.append(start if stride == 1 else lax.mul(start, np.int32(stride)))
    return functools.reduce(lax.add, terms) if terms else np.int32(0)


def _positions(
    shape: Sequence[int], starts: Sequence[Any], window: Sequence[int], every: int = 1
) -> list[Any]:
    """The flat positions of a window's entries, or of every n-th."""
    corner = _corner(shape, starts, window)
    offsets = np.ravel_multi_index(tuple(np.indices(window)), shape).ravel()[::every]
    return [lax.add(corner, np.int32(offset)) if offset else corner for offset in offsets]


def _pick(table: np.ndarray, position: Any) -> Any:
    result = table.flat[0]
    for i, entry in enumerate(table.flat[1:], 1):
        result = lax.select(lax.eq(position, np.int32(i)), entry, result)
    return result
