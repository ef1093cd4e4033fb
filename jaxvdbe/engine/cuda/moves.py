"""JAX's primitives that only move entries about.

A rule takes the code, the abstract value of its result, its operands, and the parameters of the
primitive that it understands. It returns a recipe for the entries of the result.
"""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxvdbe.engine.cuda.code import Code, Index, Unprintable
from jaxvdbe.engine.cuda.values import Value, derived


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
    if x.size == aval.size and list(broadcast_dimensions) == sorted(broadcast_dimensions):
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


def _empty(
    code: Code, aval: Any, *, dtype: Any, shape: Any = (), memory_space: Any = None
) -> Value:
    return derived(code, aval, lambda position: code.let(aval.dtype, "0"), [])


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


RULES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "empty": _empty,
    "empty2": _empty,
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
