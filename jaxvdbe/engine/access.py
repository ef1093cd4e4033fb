"""Which entries of a table an indexing operation touches. Both back ends follow this."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from jaxvdbe.engine.graph import Op

_Mode = lax.GatherScatterMode


class Access(NamedTuple):
    """Windows of one size in a table, one for each position in a batch.

    The values that are read or written have the window's axes and the batch's axes.
    """

    shape: tuple[int, ...]  # of the table
    window: tuple[int, ...]  # its extent along each axis of the table
    window_axes: dict[int, int]  # from an axis of the values to an axis of the table
    indexed_axes: tuple[int, ...]  # of the table, one for each component of an index
    batched_axes: dict[int, int]  # from an axis of the table to an axis of the batch
    clamps: bool  # a window that sticks out is moved inside; otherwise it is skipped
    fill: Any = None  # what a read that is skipped gives
    separate_indices: bool = False  # each component is an operand of its own

    def room(self, axis: int) -> int:
        """The last position at which a window can start."""
        return self.shape[axis] - self.window[axis]

    def locate(self, at: Sequence[Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """For one of the values, its position in the batch and its position in the window."""
        batch = tuple(i for axis, i in enumerate(at) if axis not in self.window_axes)
        within = {table_axis: at[axis] for axis, table_axis in self.window_axes.items()}
        return batch, tuple(within.get(axis, 0) for axis in range(len(self.shape)))

    def starts(self, batch: Sequence[Any], entry: Callable[[int, Any], Any]) -> dict[int, Any]:
        """Where a window starts along each indexed axis. `entry(k, at)` reads from operand k."""
        return {
            axis: entry(1 + k, ()) if self.separate_indices else entry(1, (*batch, k))
            for k, axis in enumerate(self.indexed_axes)
        }


def access_of(op: Op) -> Access | None:
    """None unless the operation is a read or a write whose every parameter is understood."""
    rule: Any = _scatter if op.is_scatter else _READS.get(op.name)
    parameters = rule and op.parameters_for(rule)
    if not parameters or not all(
        var.aval.size for var in [op.inputs[0], *op.inputs[2:], *op.outputs]
    ):
        return None
    return rule(op, **parameters)


def _dynamic_slice(op: Op, *, slice_sizes: Any) -> Access:
    shape = op.inputs[0].aval.shape
    axes = tuple(range(len(shape)))
    same_axes = {axis: axis for axis in axes}
    return Access(shape, tuple(slice_sizes), same_axes, axes, {}, True, separate_indices=True)


def _gather(
    op: Op, *, dimension_numbers: Any, slice_sizes: Any, mode: Any, fill_value: Any
) -> Access | None:
    if mode not in (_Mode.CLIP, _Mode.FILL_OR_DROP, _Mode.PROMISE_IN_BOUNDS):
        return None
    shape = op.inputs[0].aval.shape
    window_axes, collapsed, indexed, batched, batch = dimension_numbers
    kept = [axis for axis in range(len(shape)) if axis not in (*collapsed, *batched)]
    return Access(
        shape=shape,
        window=tuple(slice_sizes),
        window_axes=dict(zip(window_axes, kept, strict=True)),
        indexed_axes=tuple(indexed),
        batched_axes=dict(zip(batched, batch, strict=True)),
        clamps=mode != _Mode.FILL_OR_DROP,
        fill=fill_value,
    )


def _scatter(op: Op, *, dimension_numbers: Any, mode: Any, update_jaxpr: Any) -> Access | None:
    if op.name != "scatter" and not op.blocks:
        return None
    shape, values = op.inputs[0].aval.shape, op.inputs[2].aval.shape
    window_axes, inserted, indexed, batched, batch = dimension_numbers
    kept = [axis for axis in range(len(shape)) if axis not in (*inserted, *batched)]
    extents = {axis: values[own] for axis, own in zip(kept, window_axes, strict=True)}
    return Access(
        shape=shape,
        window=tuple(extents.get(axis, 1) for axis in range(len(shape))),
        window_axes=dict(zip(window_axes, kept, strict=True)),
        indexed_axes=tuple(indexed),
        batched_axes=dict(zip(batched, batch, strict=True)),
        clamps=mode == _Mode.CLIP,
    )


_READS = {"dynamic_slice": _dynamic_slice, "gather": _gather}


def clamped(index: Any, room: int) -> Any:
    """An index of any integer type, moved into [0, room] as JAX moves it, as an int32."""
    kind = np.dtype(index.dtype).type
    inside = lax.clamp(kind(0), index, kind(min(room, np.iinfo(kind).max)))
    return lax.convert_element_type(inside, np.int32)
