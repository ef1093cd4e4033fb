"""Short arrays held as one traced scalar for each entry, and operations on them.

Such a value is a NumPy array of objects, so NumPy does all the bookkeeping of shapes.
"""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxvdbe.engine.graph import SHORT

Binary = Callable[[Any, Any], Any]


def is_short(aval: Any) -> bool:
    """Whether an abstract value is a small array of plain numbers."""
    plain = hasattr(aval, "dtype") and not jax.dtypes.issubdtype(aval.dtype, jax.dtypes.extended)
    return plain and 0 < aval.size <= SHORT


def is_split(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def collect(entries: Iterable[Any], shape: tuple[int, ...]) -> np.ndarray:
    return np.fromiter(entries, dtype=object).reshape(shape)


def split(value: Any) -> np.ndarray:
    """The entries of a short array, or of a scalar."""
    if is_split(value):
        return value
    shape = np.shape(value)
    if not shape:
        return collect([value], ())
    if isinstance(value, np.ndarray):
        return collect(value.flat, shape)
    flat = jnp.ravel(value)
    return collect((lax.index_in_dim(flat, i, keepdims=False) for i in range(flat.size)), shape)


def join(value: Any) -> Any:
    """The inverse of `split`."""
    if not is_split(value):
        return value
    return jnp.stack(list(value.flat)).reshape(value.shape) if value.shape else value.item()


def each(function: Callable[..., Any], *values: Any) -> np.ndarray:
    """Apply a function of scalars entry by entry, with broadcasting."""
    arrays = np.broadcast_arrays(*map(split, values))
    return collect(map(function, *(array.flat for array in arrays)), arrays[0].shape)


def reduce(function: Callable[[list[Any]], Any], x: np.ndarray, axes: Iterable[int]) -> np.ndarray:
    """Apply `function` to each list of entries along `axes`."""
    axes = list(axes)
    x = np.moveaxis(x, axes, range(-len(axes), 0))
    shape = x.shape[: x.ndim - len(axes)]
    return collect((function(list(x[(*at, ...)].flat)) for at in np.ndindex(shape)), shape)


COMBINE: dict[str, Binary] = {
    "reduce_sum": lax.add,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_and": lax.bitwise_and,
    "reduce_or": lax.bitwise_or,
}


def _first_best(better: Binary, x: np.ndarray, *, axes: Any, index_dtype: Any) -> Any:
    def position(entries: list[Any]) -> Any:
        best, at = entries[0], index_dtype.type(0)
        for i, entry in enumerate(entries[1:], 1):
            is_first_nan = lax.ne(entry, entry) & lax.eq(best, best)
            wins = better(entry, best) | is_first_nan
            best, at = lax.select(wins, entry, best), lax.select(wins, index_dtype.type(i), at)
        return at

    return reduce(position, x, axes)


def _reduction(combine: Binary, x: np.ndarray, *, axes: Any) -> np.ndarray:
    return reduce(functools.partial(functools.reduce, combine), x, axes)


def _cumsum(x: np.ndarray, *, axis: int, reverse: bool) -> np.ndarray:
    def running(line: np.ndarray) -> np.ndarray:
        order = slice(None, None, -1 if reverse else 1)
        return collect(itertools.accumulate(line[order], lax.add), line.shape)[order]

    return np.apply_along_axis(running, axis, x)


def _broadcast(x: np.ndarray, *, shape: Any, broadcast_dimensions: Any) -> np.ndarray:
    new_axes = tuple(axis for axis in range(len(shape)) if axis not in broadcast_dimensions)
    in_order = x.transpose(np.argsort(broadcast_dimensions))
    return np.broadcast_to(np.expand_dims(in_order, new_axes), shape)


def _slice(x: Any, *, start_indices: Any, limit_indices: Any, strides: Any) -> Any:
    return x[(*map(slice, start_indices, limit_indices, strides or [1] * x.ndim), ...)]


def _reshape(x: np.ndarray, *, new_sizes: Any, dimensions: Any) -> np.ndarray:
    return x.transpose(dimensions or range(x.ndim)).reshape(new_sizes)


def _unstack(x: np.ndarray, *, axis: int) -> list[np.ndarray]:
    return [np.moveaxis(x, axis, 0)[k, ...] for k in range(x.shape[axis])]


RULES: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_reduction, combine) for name, combine in COMBINE.items()},
    "argmax": functools.partial(_first_best, lax.gt),
    "argmin": functools.partial(_first_best, lax.lt),
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *xs, dimension: np.concatenate(xs, dimension),
    "cumsum": _cumsum,
    "iota": lambda *, dtype, shape, dimension: split(np.indices(shape, dtype)[dimension]),
    "reshape": _reshape,
    "slice": _slice,
    "squeeze": lambda x, *, dimensions: x.squeeze(tuple(dimensions)),
    "stack": lambda *xs, axis: np.stack(xs, axis),
    "transpose": lambda x, *, permutation: x.transpose(permutation),
    "unstack": _unstack,
}
"""JAX's primitives over split operands. Each names the parameters that it understands."""

ELEMENTWISE = frozenset(
    {"abs", "add", "add_any", "and", "ceil", "clamp"}
    | {"convert_element_type", "copy", "cos", "div", "eq", "erf", "erf_inv", "exp", "exp2"}
    | {"expm1", "floor", "ge", "gt", "integer_pow", "is_finite", "le", "log", "log1p"}
    | {"logistic", "lt", "max", "min", "mul", "ne", "neg", "not", "or", "pow", "rem", "round"}
    | {"rsqrt", "select_n", "shift_left", "shift_right_arithmetic", "shift_right_logical"}
    | {"sign", "sin", "sqrt", "square", "sub", "tanh", "xor"}
)
