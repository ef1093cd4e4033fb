"""JAX's primitives on whole arrays, each as a recipe for one entry of its result.

A rule takes the code, the abstract value of its result, its operands, and the parameters of the
primitive that it understands.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxvdbe.engine.access import Access
from jaxvdbe.engine.cuda import arithmetic
from jaxvdbe.engine.cuda.code import Code, Index, Unprintable, literal
from jaxvdbe.engine.cuda.values import Value, derived
from jaxvdbe.engine.graph import Op

_LONG_SUM = 1024
"""A float32 sum of more terms is taken in float64, so that rounding does not add up."""


def entrywise(code: Code, op: Op, operands: Sequence[Value]) -> Value:
    """An operation on single numbers, for each entry."""
    aval, dtype = op.outputs[0].aval, operands[0].dtype
    rule = arithmetic.WITH_PARAMETERS.get(op.name)
    parameters = op.parameters_for(rule or arithmetic.has_form)
    changes_width = op.name == "bitcast_convert_type" and dtype.itemsize != aval.dtype.itemsize
    if parameters is None or changes_width or not (rule or arithmetic.has_form(op.name, dtype)):
        raise Unprintable(f"the operation {op.name}")

    def entry(position: Index) -> str:
        xs = [
            x.entry(position) if x.size == aval.size else x.at(code.unflat(position, aval.shape))
            for x in operands
        ]
        if rule:
            return rule(code, xs, dtype, aval.dtype, **parameters)
        return arithmetic.apply(code, op.name, dtype, *xs, result=aval.dtype)

    return derived(code, aval, entry, operands, in_step=True)


def window_start(
    code: Code, access: Access, operands: Sequence[Value], batch: Sequence[Index]
) -> tuple[Index, str]:
    """The flat position of a window, moved inside its table, and whether it lay there already."""
    dtype = operands[1].dtype if access.indexed_axes else None
    corner: list[Index] = [0] * len(access.shape)
    tests = []
    for axis, start in access.starts(batch, lambda k, at: operands[k].at(at)).items():
        room = literal(min(access.room(axis), np.iinfo(dtype).max), dtype)
        inside = arithmetic.apply(code, "clamp", dtype, literal(0, dtype), start, room)
        corner[axis] = code.let("int32", inside)
        tests.append(f"{inside} == {start}")
    for axis, batch_axis in access.batched_axes.items():
        corner[axis] = batch[batch_axis]
    return code.flat(corner, access.shape), " && ".join(tests) or "true"


def read(code: Code, aval: Any, access: Access, operands: Sequence[Value]) -> Value:
    def entry(position: Index) -> str:
        batch, within = access.locate(code.unflat(position, aval.shape))
        corner, inside = window_start(code, access, operands, batch)
        found = operands[0].entry(code.total((corner, 1), (code.flat(within, access.shape), 1)))
        if access.clamps:
            return found
        return code.let(aval.dtype, f"{inside} ? {found} : {literal(access.fill, aval.dtype)}")

    return derived(code, aval, entry, operands)


def _moved(code: Code, aval: Any, x: Value, source: Callable[[list[Index]], Any]) -> Value:
    """An array whose entry at `at` is that of `x` at `source(at)`."""
    return derived(code, aval, lambda i: x.at(source(code.unflat(i, aval.shape))), [x], cost=0)


def reshaped(code: Code, aval: Any, x: Value) -> Value:
    """The same entries in the same order."""
    return Value(code, aval.shape, aval.dtype, x.entry, x.cost, x.reads, x.table)


def _reshape(code: Code, aval: Any, x: Value, *, new_sizes: Any, dimensions: Any) -> Value:
    if dimensions is not None:
        turned = jax.ShapeDtypeStruct([x.shape[axis] for axis in dimensions], x.dtype)
        x = _transpose(code, turned, x, permutation=dimensions)
    return reshaped(code, aval, x)


def _squeeze(code: Code, aval: Any, x: Value, *, dimensions: Any) -> Value:
    return reshaped(code, aval, x)


def _broadcast(code: Code, aval: Any, x: Value, *, shape: Any, broadcast_dimensions: Any) -> Value:
    if x.size == aval.size:
        return reshaped(code, aval, x)
    return _moved(code, aval, x, lambda at: [at[axis] for axis in broadcast_dimensions])


def _transpose(code: Code, aval: Any, x: Value, *, permutation: Any) -> Value:
    return _moved(code, aval, x, lambda at: [at[axis] for axis in np.argsort(permutation)])


def _slice(
    code: Code, aval: Any, x: Value, *, start_indices: Any, limit_indices: Any, strides: Any
) -> Value:
    def source(at: list[Index]) -> list[Index]:
        terms = zip(at, start_indices, strides or [1] * len(at), strict=True)
        return [code.total((i, stride), (start, 1)) for i, start, stride in terms]

    return _moved(code, aval, x, source)


def _reverse(code: Code, aval: Any, x: Value, *, dimensions: Any) -> Value:
    def source(at: list[Index]) -> list[Index]:
        return [
            code.total((i, -1), (x.shape[axis] - 1, 1)) if axis in dimensions else i
            for axis, i in enumerate(at)
        ]

    return _moved(code, aval, x, source)


def _tile(code: Code, aval: Any, x: Value, *, reps: Any) -> Value:
    def source(at: list[Index]) -> list[Index]:
        return [code.unflat(i, pair)[1] for i, *pair in zip(at, reps, x.shape, strict=True)]

    return _moved(code, aval, x, source)


def _split(code: Code, avals: Any, x: Value, *, sizes: Any, axis: int) -> list[Value]:
    def part(aval: Any, start: int) -> Value:
        starts = [start * (one == axis) for one in range(len(x.shape))]
        return _slice(code, aval, x, start_indices=starts, limit_indices=None, strides=None)

    return list(map(part, avals, itertools.accumulate(sizes, initial=0)))


def _unstack(code: Code, avals: Any, x: Value, *, axis: int) -> list[Value]:
    def part(k: int) -> Value:
        return _moved(code, avals[k], x, lambda at: [*at[:axis], k, *at[axis:]])

    return list(map(part, range(len(avals))))


def _within(code: Code, index: Index, size: int) -> Index:
    if isinstance(index, str):
        return code.let("int32", f"least(most({index}, 0), {size - 1})")
    return min(max(index, 0), size - 1)


def _concatenate(code: Code, aval: Any, *xs: Value, dimension: int) -> Value:
    def entry(position: Index) -> str:
        at, start, text = code.unflat(position, aval.shape), 0, ""
        along = at[dimension]
        for x in (x for x in xs if x.size):
            size = x.shape[dimension]
            if isinstance(along, str) or start <= along < start + size:
                at[dimension] = _within(code, code.total((along, 1), (start, -1)), size)
                text = f"{along} >= {start} ? {x.at(at)} : {text}" if text else x.at(at)
            start += size
        return code.let(aval.dtype, text)

    return derived(code, aval, entry, xs)


def _stack(code: Code, aval: Any, *xs: Value, axis: int) -> Value:
    one = jax.ShapeDtypeStruct((*aval.shape[:axis], 1, *aval.shape[axis + 1 :]), aval.dtype)
    return _concatenate(code, aval, *(reshaped(code, one, x) for x in xs), dimension=axis)


def _pad(code: Code, aval: Any, x: Value, padding: Value, *, padding_config: Any) -> Value:
    def entry(position: Index) -> str:
        at, tests = [], []
        axes = zip(code.unflat(position, aval.shape), x.shape, padding_config, strict=True)
        for i, size, (before, _, between) in axes:
            at.append(_within(code, code.let("int32", f"({i} - {before}) / {between + 1}"), size))
            tests.append(f"{at[-1]} * {between + 1} + {before} == {i}")
        return code.let(aval.dtype, f"{' && '.join(tests)} ? {x.at(at)} : {padding.entry(0)}")

    if not x.size or not x.shape:
        raise Unprintable("the operation pad of an empty array")
    return derived(code, aval, entry, [x, padding])


def _iota(code: Code, aval: Any, *, dtype: Any, shape: Any, dimension: int) -> Value:
    return derived(code, aval, lambda i: code.let(dtype, str(code.unflat(i, shape)[dimension])), [])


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


def _wrap_key(code: Code, aval: Any, words: Value, *, impl: Any) -> Value:
    def entry(position: Index) -> str:
        low, high = (words.entry(code.total((position, 2), (k, 1))) for k in (0, 1))
        return code.let(aval.dtype, f"(unsigned long long){high} << 32 | {low}")

    return derived(code, aval, entry, [words])


def _unwrap_key(code: Code, aval: Any, keys: Value) -> Value:
    def entry(position: Index) -> str:
        key, half = code.unflat(position, (keys.size, 2))
        return code.let(aval.dtype, f"(unsigned)({keys.entry(key)} >> 32 * {half})")

    return derived(code, aval, entry, [keys])


_REDUCTIONS = {"sum": "add", "prod": "mul"} | {x: x for x in ("and", "max", "min", "or", "xor")}

RULES: dict[str, Callable[..., Any]] = {
    **{f"reduce_{name}": functools.partial(_reduce, by) for name, by in _REDUCTIONS.items()},
    "argmax": functools.partial(_first_best, ">"),
    "argmin": functools.partial(_first_best, "<"),
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "dot_general": _dot,
    "iota": _iota,
    "pad": _pad,
    "random_unwrap": _unwrap_key,
    "random_wrap": _wrap_key,
    "reshape": _reshape,
    "rev": _reverse,
    "slice": _slice,
    "split": _split,
    "squeeze": _squeeze,
    "stack": _stack,
    "tile": _tile,
    "transpose": _transpose,
    "unstack": _unstack,
}
