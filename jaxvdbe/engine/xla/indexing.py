"""Indexing of short windows, as flat reads and writes of single entries."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxvdbe.engine.access import Access, clamped
from jaxvdbe.engine.xla import flat
from jaxvdbe.engine.xla.scalars import collect, each, is_split, split

# XLA compiles a loop into one kernel only if no two operations on arrays of over 256 KiB could
# run at the same time. So accesses to a large table are made to wait for each other. These are
# the entries of one lane's table from which they do. A table of 448 entries can reach that size
# in a wide tile. Waiting makes reads slower, so they wait only from a size at which tiles are
# narrow, since that is where losing the kernel costs most.
_LARGE_TO_WRITE, _LARGE_TO_READ = 448, 8192


class _Write(NamedTuple):
    before: Any
    position: Any
    value: Any
    after: Any


class _Window(NamedTuple):
    """A place in a table."""

    corner: Any  # the flat position of its first entry, moved inside the table
    inside: Any  # whether it lay there already, or None where that is sure or does not matter
    starts: dict[int, Any]


class Indexer:
    """The reads and writes of one turn. A read takes what it can from those before it."""

    def __init__(self, never: Array) -> None:
        self.never = never
        self.previous: Any = None  # what the next access to a large table waits for
        # Both are keyed by `id`, and hold on to the objects so that no `id` is used again.
        self.writes: dict[int, _Write] = {}
        self.reads: dict[Any, tuple[Any, _Window, np.ndarray]] = {}

    def read(self, access: Access, operands: Sequence[Any], aval: Any) -> np.ndarray:
        @functools.cache
        def window_at(batch: tuple[int, ...]) -> np.ndarray:
            window = _window(access, operands, batch)
            entries = self._load(operands[0], access, window)
            if window.inside is None:
                return entries
            return each(lax.select, window.inside, entries, np.asarray(access.fill, aval.dtype))

        places = map(access.locate, np.ndindex(aval.shape))
        return collect((window_at(batch)[within] for batch, within in places), aval.shape)

    def write(
        self, access: Access, operands: Sequence[Any], combine: Callable[..., Any] | None, mask: Any
    ) -> Any:
        """The table with the values written one by one, unless `mask` is given and false."""
        table, values = operands[0], split(operands[2])
        batches: dict[tuple[int, ...], list[tuple[Any, Any]]] = {}
        for at in np.ndindex(values.shape):
            batch, within = access.locate(at)
            batches.setdefault(batch, []).append((within, values[at]))
        for batch, entries in batches.items():
            window = _window(access, operands, batch)
            old = self._load(table, access, window) if combine else None
            for within, value in entries:
                position = _moved(window.corner, np.ravel_multi_index(within, access.shape))
                for condition in window.inside, mask:
                    if condition is not None:
                        position = lax.select(condition, position, np.int32(flat.DROP))
                if combine and old is not None:
                    value = combine(old[within], value)
                table = self._store(table, position, value)
        return table

    def after(self, table: Array, entries: Sequence[Any]) -> Array:
        """The same table, which now seems to depend on some scalars."""
        flag = functools.reduce(lax.bitwise_and, (entry != 0 for entry in entries), self.never)
        position = lax.select(flag, np.int32(0), np.int32(flat.DROP))
        return self._store(table, position, np.zeros((), table.dtype))

    def _load(self, table: Any, access: Access, window: _Window) -> np.ndarray:
        offsets = np.ravel_multi_index(tuple(np.indices(access.window)), access.shape).ravel()
        if is_split(table):
            picks = (_pick(table, _moved(window.corner, offset)) for offset in offsets)
            return collect(picks, access.window)
        starts = [
            (axis, x if isinstance(x, int) else (id(x),)) for axis, x in window.starts.items()
        ]
        place = access.shape, access.window, *starts
        entries = self._forwarded(table, place, offsets)
        if entries is None:
            partial = [axis for axis in range(len(access.shape)) if access.room(axis)]
            width = math.prod(access.window[max(partial, default=0) :])  # These lie side by side.
            positions = (_moved(window.corner, offset) for offset in offsets[::width])
            entries = np.concatenate([self._read(table, at, width) for at in positions])
        self.reads[id(table), place] = table, window, entries
        return entries.reshape(access.window)

    def _forwarded(self, table: Any, place: Any, offsets: np.ndarray) -> np.ndarray | None:
        """The entries from an earlier read of this place, with the writes since then applied."""
        since: list[_Write] = []
        while (id(table), place) not in self.reads:
            if id(table) not in self.writes or len(since) == 2:
                return None
            since.append(self.writes[id(table)])
            table = since[-1].before
        _, window, entries = self.reads[id(table), place]
        for write in reversed(since):
            distance = lax.sub(write.position, window.corner)
            hits = collect((lax.eq(distance, np.int32(k)) for k in offsets), entries.shape)
            entries = each(lax.select, hits, write.value, entries)
        return entries

    def _read(self, table: Array, position: Any, width: int) -> np.ndarray:
        large = table.size >= _LARGE_TO_READ
        position = self._in_turn(position) if large else position
        run = collect(flat.reader(width)(table, jnp.asarray(position)), (width,))
        self.previous = run[0] if large else self.previous
        return run

    def _store(self, table: Any, position: Any, value: Any) -> Any:
        if is_split(table):
            hits = (lax.eq(position, np.int32(i)) for i in range(table.size))
            return each(lax.select, collect(hits, table.shape), value, table)
        large = table.size >= _LARGE_TO_WRITE
        index = self._in_turn(position) if large else position
        after = flat.write(table, jnp.asarray(index), jnp.asarray(value))
        self.previous = lax.optimization_barrier(flat.peek(after)) if large else self.previous
        self.writes[id(after)] = _Write(table, position, value, after)
        return after

    def _in_turn(self, position: Any) -> Any:
        """The same position, which now seems to depend on the previous access."""
        if self.previous is None:
            return position
        return position + (self.never & (self.previous != 0)).astype(np.int32)


def fits(index: Any, room: int) -> Any:
    """Whether 0 <= index <= room, for any integer type."""
    if np.dtype(index.dtype).itemsize == 4:
        return lax.le(lax.convert_element_type(index, np.uint32), np.uint32(room))
    return (index >= 0) & (index <= min(room, np.iinfo(index.dtype).max))


def _window(access: Access, operands: Sequence[Any], batch: tuple[int, ...]) -> _Window:
    starts = access.starts(batch, lambda k, at: split(operands[k])[at])
    inside = None
    if starts and not access.clamps:
        tests = (fits(start, access.room(axis)) for axis, start in starts.items())
        inside = functools.reduce(lax.bitwise_and, tests)
    starts = {axis: start for axis, start in starts.items() if access.room(axis)}
    terms = [(clamped(start, access.room(axis)), axis) for axis, start in starts.items()]
    for axis, batch_axis in access.batched_axes.items():
        starts[axis] = batch[batch_axis]
        terms.append((np.int32(batch[batch_axis]), axis))
    steps = [lax.mul(x, np.int32(math.prod(access.shape[axis + 1 :]))) for x, axis in terms]
    return _Window(functools.reduce(lax.add, steps) if steps else np.int32(0), inside, starts)


def _moved(position: Any, offset: Any) -> Any:
    return lax.add(position, np.int32(offset)) if offset else position


def _pick(table: np.ndarray, position: Any) -> Any:
    result = table.flat[0]
    for i, entry in enumerate(table.flat[1:], 1):
        result = lax.select(lax.eq(position, np.int32(i)), entry, result)
    return result
