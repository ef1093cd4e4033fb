"""JAX's primitives that make one number of many. The rules are called as those of `moves`."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxvdbe.engine.cuda import arithmetic
from jaxvdbe.engine.cuda.code import Code, Index, Unprintable, literal
from jaxvdbe.engine.cuda.values import Value, derived

_LONG_SUM = 1024
"""A float32 sum of more terms is taken in float64, so that rounding does not add up."""


def _along(code: Code, x: Value, axes: Sequence[int], position: Index) -> Callable[[Index], str]:
    """The k-th of the entries of `x` that are reduced to the one at `position`."""
    others = [axis for axis in range(len(x.shape)) if axis not in axes]

    def term(k: Index) -> str:
        at = dict(zip(others, code.unflat(position, [x.shape[a] for a in others]), strict=True))
        at |= dict(zip(axes, code.unflat(k, [x.shape[a] for a in axes]), strict=True))
        return x.at([at[axis] for axis in range(len(x.shape))])

    return term


def neutral(name: str, dtype: Any) -> str:
    """The number that leaves any other as it is."""
    if dtype.kind == "b":
        return literal(name in ("and", "min", "mul"), dtype)
    ends = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    special = {"max": ends[0], "min": ends[1], "mul": 1, "and": -1 if ends[0] else ends[1]}
    return literal(special.get(name, -0.0 if dtype.kind == "f" else 0), dtype)


def _fold(code: Code, name: str, dtype: Any, term: Callable[[Index], str], count: int) -> str:
    if not arithmetic.has_form(name, dtype):
        raise Unprintable(f"a reduction of {dtype} by {name}")
    is_long_sum = name == "add" and dtype == np.float32 and count > _LONG_SUM
    wide = np.dtype(np.float64) if is_long_sum else dtype
    total = code.variable(wide, neutral(name, wide))
    for k in code.count(count):
        code.line(
            f"{total} = {arithmetic.apply(code, name, wide, code.declare(wide, total), term(k))};"
        )
    return code.declare(dtype, total)


def _reduce(name: str, code: Code, aval: Any, x: Value, *, axes: Any) -> Value:
    def entry(position: Index) -> str:
        return _fold(code, name, aval.dtype, _along(code, x, axes, position), count)

    count = math.prod(x.shape[axis] for axis in axes)
    return derived(code, aval, entry, [x], cost=count * (x.cost + 1))


def _first_best(
    sign: str, code: Code, aval: Any, x: Value, *, axes: Any, index_dtype: Any
) -> Value:
    def entry(position: Index) -> str:
        term = _along(code, x, axes, position)
        best, at = code.variable(x.dtype, term(0)), code.variable(aval.dtype)
        for k in code.count(x.shape[axes[0]]):
            new = term(k)
            is_first_nan = f"{new} != {new} && {best} == {best}"
            code.line(f"if ({new} {sign} {best} || ({is_first_nan})) {best} = {new}, {at} = {k};")
        return code.declare(aval.dtype, at)

    return derived(code, aval, entry, [x], cost=x.shape[axes[0]] * (x.cost + 1))


def _dot(
    code: Code,
    aval: Any,
    *pair: Value,
    dimension_numbers: Any,
    precision: Any,
    preferred_element_type: Any,
) -> Value:
    contracted, batched = dimension_numbers
    summed = [pair[0].shape[axis] for axis in contracted[0]]
    times, plus = ("and", "or") if aval.dtype == bool else ("mul", "add")

    def entry(position: Index) -> str:
        def term(k: Index) -> str:
            at, factors = code.unflat(position, aval.shape), []
            free = iter(at[len(batched[0]) :])
            for x, summed_axes, batch_axes in zip(pair, contracted, batched, strict=True):
                given = dict(zip(batch_axes, at, strict=False))
                given |= dict(zip(summed_axes, code.unflat(k, summed), strict=True))
                found = x.at([given[a] if a in given else next(free) for a in range(len(x.shape))])
                factors.append(arithmetic.convert(code, found, x.dtype, aval.dtype))
            return arithmetic.apply(code, times, aval.dtype, *factors)

        return _fold(code, plus, aval.dtype, term, math.prod(summed))

    cost = math.prod(summed) * (2 + sum(x.cost for x in pair))
    return derived(code, aval, entry, pair, cost=cost)


_REDUCTIONS = {"sum": "add", "prod": "mul"} | {x: x for x in ("and", "max", "min", "or", "xor")}

RULES: dict[str, Callable[..., Any]] = {
    **{f"reduce_{name}": functools.partial(_reduce, by) for name, by in _REDUCTIONS.items()},
    "argmax": functools.partial(_first_best, ">"),
    "argmin": functools.partial(_first_best, "<"),
    "dot_general": _dot,
}
