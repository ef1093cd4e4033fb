"""Branches and loops for lanes that disagree about them, with no table copied.

Under `vmap`, JAX runs both sides of a branch and then chooses between two whole tables. Here each
side runs under a *mask*, a flag that says whether this lane really takes it. Where the mask is
false, writes are sent out of bounds, which drops them. So a table is then equal to its
`Var.earlier`, and nothing has to be chosen. A mask of None is always true.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import sequential_vmap

from jaxvdbe.engine.access import access_of, clamped
from jaxvdbe.engine.graph import Op, Var, bind
from jaxvdbe.engine.xla import flat
from jaxvdbe.engine.xla.barriers import with_barriers
from jaxvdbe.engine.xla.indexing import fits
from jaxvdbe.engine.xla.scalars import each, is_short, is_split, join

if TYPE_CHECKING:
    from jaxvdbe.engine.xla.rewriting import Rewriter

Known = dict[Var, Any]


def branches(rewriter: "Rewriter", op: Op, index: Any, known: Known, mask: Any) -> list[Any]:
    """Run every branch. Each goes on from the tables that the one before it left."""
    outputs = [output.earlier and known[output.earlier] for output in op.outputs]
    anything = {}
    for number, branch in enumerate(op.blocks):
        taken = lax.eq(index, np.int32(number))
        own_mask = taken if mask is None else lax.bitwise_and(mask, taken)
        tables = {var.earlier: x for var, x in zip(op.outputs, outputs, strict=True) if var.earlier}
        # A table that is computed whole is chosen at once, and what follows uses the chosen one.
        # XLA can then update it in place.
        replaced = {
            result: tables[output.earlier]
            for output, result in zip(op.outputs, branch.results, strict=True)
            if output.earlier and result.block is branch and result.earlier is None
            if branch.results.count(result) == 1
        }
        results = rewriter.run(branch, known | tables, own_mask, replaced)
        # What a branch leaves as `lax.empty` may be anything, so it needs no choice.
        unspecified = {inner.outputs[0] for inner in branch.ops if inner.name == "empty"}
        for k, (output, var) in enumerate(zip(op.outputs, branch.results, strict=True)):
            if var in unspecified:
                anything[k] = results[k]
                continue
            if outputs[k] is None or var in replaced or var.origin_in(branch) is output.earlier:
                outputs[k] = results[k]
            else:
                outputs[k] = choose(own_mask if output.earlier else taken, results[k], outputs[k])
    return [anything[k] if x is None else x for k, x in enumerate(outputs)]


def loop(rewriter: "Rewriter", op: Op, carry: Sequence[Any], known: Known, mask: Any) -> list[Any]:
    """Go round until no lane is left in the loop. A lane that has left keeps its carry."""
    test, body = op.blocks

    def goes_on(inner: "Rewriter", carry: list[Any], mask: Any) -> Any:
        (flag,) = inner.run(test, known | dict(zip(test.parameters, carry, strict=True)), mask)
        return jnp.asarray(flag if op.counted or mask is None else mask & flag)

    def one_round(state: tuple[Any, list[Any]]) -> tuple[Any, list[Any]]:
        (going, old), inner = state, rewriter.for_inner_loop()
        own_mask = mask if op.counted else going
        new = inner.run(body, known | dict(zip(body.parameters, old, strict=True)), own_mask)
        for k, result in enumerate(body.results):
            if not op.counted and result.origin_in(body) is not body.parameters[k]:
                new[k] = choose(going, new[k], old[k])
        return goes_on(inner, new, own_mask), list(map(join, new))

    start = goes_on(rewriter, list(carry), mask), list(map(join, carry))
    return lax.while_loop(
        lambda state: flat.in_any_lane(state[0]), functools.partial(with_barriers, one_round), start
    )[1]


def choose(flag: Any, chosen: Any, other: Any) -> Any:
    if chosen is other:
        return chosen
    if is_split(chosen) or is_split(other) or is_short(jax.typeof(chosen)):
        result = each(lax.select, flag, chosen, other)
        return result if result.ndim else join(result)
    return lax.optimization_barrier(lax.select(flag, chosen, other))


def masked_scatter(op: Op, operands: list[Any], mask: Any) -> list[Any]:
    """A write that is too long to take apart."""
    table, indices, values = operands
    access = access_of(op)
    if access is None or not access.indexed_axes:
        return [lax.select(mask, bind(op.equation, operands)[0], table)]
    corner = []
    for k, axis in enumerate(access.indexed_axes):
        index, room = indices[..., k], access.room(axis)
        happens = mask if access.clamps else mask & fits(index, room)
        corner.append(jnp.where(happens, clamped(index, room), flat.DROP))
    changes = {"mode": lax.GatherScatterMode.FILL_OR_DROP, "indices_are_sorted": False}
    return bind(op.equation, [table, jnp.stack(corner, -1), values], **changes)


def masked_callback(op: Op, operands: list[Any], mask: Any) -> list[Any]:
    """A call into Python, such as `jax.debug.print`, for just those lanes that get to it."""

    def nothing() -> list[Any]:
        return [jnp.zeros(var.aval.shape, var.aval.dtype) for var in op.outputs]

    def in_one_lane(mask: Any, operands: list[Any]) -> list[Any]:
        return lax.cond(mask, lambda: bind(op.equation, operands), nothing)

    call: Callable[..., list[Any]] = sequential_vmap(in_one_lane)
    return call(mask, list(map(jnp.asarray, operands)))
