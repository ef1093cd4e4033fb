"""Arithmetic on each entry of an array, and reading entries at an index."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxvdbe.engine.access import Access
from jaxvdbe.engine.cuda import arithmetic
from jaxvdbe.engine.cuda.code import Code, Index, Unprintable, literal
from jaxvdbe.engine.cuda.values import Value, derived
from jaxvdbe.engine.graph import Op


def entrywise(code: Code, op: Op, operands: Sequence[Value]) -> Value:
    """An operation on single numbers, for each entry."""
    rule = arithmetic.WITH_PARAMETERS.get(op.name)
    parameters = op.parameters_for(rule or arithmetic.has_form)
    has_form = operands and arithmetic.has_form(op.name, operands[0].dtype)
    if parameters is None or not (rule or has_form):
        raise Unprintable(f"the operation {op.name}")
    aval, dtype = op.outputs[0].aval, operands[0].dtype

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
