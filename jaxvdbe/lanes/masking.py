"""Conditional updates that cost no more than the entries they write."""

import collections
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxvdbe.lanes.flat import DROP
from jaxvdbe.lanes.jaxprs import JaxprEqn, bind, interpret, trace

Tables = TypeVar("Tables")
Extra = TypeVar("Extra")


def update_if(
    active: Array, update: Callable[[Tables], tuple[Tables, Extra]], tables: Tables
) -> tuple[Tables, Extra]:
    """`update(tables)`, except that the tables stay as they are unless `active`.

    Choosing between the old and the new table would copy it. So where a new table comes from
    the old one by `.at[...]` alone, those writes are sent out of bounds, which drops them.
    Unless `active`, the extra result is meaningless.
    """
    closed, structure = trace(update, tables)
    leaves, jaxpr = jax.tree.leaves(tables), closed.jaxpr
    scatters = {id(e.outvars[0]): e for e in jaxpr.eqns if e.primitive.name.startswith("scatter")}
    chains = [_writes(*ends, scatters) for ends in zip(jaxpr.invars, jaxpr.outvars, strict=False)]
    droppable = {id(equation) for chain in chains for equation in chain or []}

    replaced = {
        id(new): old
        for old, new, chain in zip(leaves, jaxpr.outvars, chains, strict=False)
        if chain is None
    }

    def apply(equation: JaxprEqn, operands: list[Any]) -> list[Any]:
        if id(equation) in droppable:
            table, index, value = operands
            index = jnp.where(active, index, DROP)
            return bind(equation, [table, index, value], mode=lax.GatherScatterMode.FILL_OR_DROP)
        results = zip(equation.outvars, bind(equation, operands), strict=True)
        return [choose(x, replaced[id(v)]) if id(v) in early else x for v, x in results]

    def choose(new: Array, old: Array) -> Array:
        return lax.optimization_barrier(jnp.where(active, new, old))

    # A table that is computed whole is chosen where it arises. What is computed from it then
    # comes after it, so XLA can update both in place.
    uses = collections.Counter(map(id, jaxpr.outvars[: len(leaves)]))
    early = {
        id(variable)
        for equation in jaxpr.eqns
        for variable in equation.outvars
        if id(variable) in replaced and uses[id(variable)] == 1 and id(equation) not in droppable
    }
    results = interpret(closed, leaves, apply)
    for position, (old, new) in enumerate(zip(leaves, jaxpr.outvars, strict=False)):
        if chains[position] is None and id(new) not in early:
            results[position] = choose(results[position], old)
    return jax.tree.unflatten(structure, results)


def _writes(old: Any, new: Any, scatters: dict[int, JaxprEqn]) -> list[JaxprEqn] | None:
    """The indexed writes that lead from `old` to `new`, or None if it takes anything else."""
    chain = []
    while new is not old:
        equation: Any = scatters.get(id(new))
        if equation is None or not _can_be_dropped(equation):
            return None
        chain.append(equation)
        new = equation.invars[0]
    return chain


def _can_be_dropped(scatter: Any) -> bool:
    _, index, _ = scatter.invars
    signed = jnp.issubdtype(index.aval.dtype, jnp.signedinteger)
    return signed and index.aval.size > 0 and scatter.params["mode"] != lax.GatherScatterMode.CLIP
