"""Deciding which values of a turn are kept in memory.

XLA fuses everything that a stored value needs into one loop over the lanes. If two stored values
need the same intermediate one, both loops compute it, be it a whole random number. A barrier makes
XLA store it instead.
"""

import collections
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array, lax

from jaxvdbe.engine.graph import SHORT, bind

Result = TypeVar("Result")

_WORTH_KEEPING = 4
"""The number of operations from which a value is cheaper to store than to compute again."""

_LONG_CHAIN = 40
"""The number of operations from which a value is stored if all its work is its own. A processor
overlaps the rounds of a short loop, and cannot do so with those of a long one."""

_COSTLY = {"div", "erf_inv", "exp", "expm1", "log", "log1p", "pow", "rem", "sqrt", "tanh"}
_FREE = {"broadcast_in_dim", "convert_element_type", "reshape", "slice", "squeeze", "transpose"}
_NEVER_FUSED = {"cond", "custom_vmap_call", "optimization_barrier", "scan", "sort", "while"}


def with_barriers(function: Callable[..., Result], *arguments: Any) -> Result:
    """`function(*arguments)`, with a barrier on each value that is worth storing."""
    closed, results = jax.make_jaxpr(function, return_shape=True)(*arguments)
    jaxpr = closed.jaxpr
    equations = _needed(jaxpr.eqns, _variables(jaxpr.outvars))
    kept: set[Any] = set()
    while more := _worth_keeping(equations, _variables(jaxpr.outvars), kept):
        kept |= more
    inputs = [*closed.consts, *jax.tree.leaves(arguments)]
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def look_up(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if hasattr(atom, "val") else known[atom] for atom in atoms]

    for equation in equations:
        values = bind(equation, look_up(equation.invars))
        for variable, value in zip(equation.outvars, values, strict=True):
            known[variable] = _kept(value) if variable in kept else value
    return jax.tree.unflatten(jax.tree.structure(results), look_up(jaxpr.outvars))


def as_stored(value: Array) -> Array:
    """A flag is kept as an int32, since packing a vector of flags into bytes is slow."""
    return value.astype(np.int32) if value.dtype == bool and not value.ndim else value


def as_before(stored: Array, original: Array) -> Array:
    return stored != 0 if stored.dtype != original.dtype else stored


def _kept(value: Array) -> Array:
    return as_before(lax.optimization_barrier(as_stored(value)), value)


def _variables(atoms: Sequence[Any]) -> list[Any]:
    return [atom for atom in atoms if not hasattr(atom, "val")]


def _is_fused(equation: Any) -> bool:
    name = equation.primitive.name
    return not (name in _NEVER_FUSED or name.startswith("scatter") or equation.effects)


def _needed(equations: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    wanted, needed = set(results), []
    for equation in reversed(equations):
        if equation.effects or wanted.intersection(equation.outvars):
            wanted.update(_variables(equation.invars))
            needed.append(equation)
    return needed[::-1]


def _worth_keeping(equations: Sequence[Any], results: Sequence[Any], kept: set[Any]) -> set[Any]:
    """The costly values that several loops would each compute, and the ends of long chains."""
    shared, users = _shared(equations, results, kept), collections.defaultdict(set)
    for equation in equations:
        for variable in _variables(equation.invars):
            users[variable].update(equation.outvars)
    work: dict[Any, dict[Any, int]] = {}  # for each value, the cost of each that it would redo
    constant: set[Any] = set()
    found = set()

    def is_its_own(chain: dict[Any, int], end: Any) -> bool:
        borrowed = [x for x in chain if x is not end and not users[x] <= chain.keys()]
        return sum({y: c for x in borrowed for y, c in work[x].items()}.values()) < _LONG_CHAIN / 4

    for equation in filter(_is_fused, equations):
        name, inputs = equation.primitive.name, _variables(equation.invars)
        if constant.issuperset(inputs):
            constant.update(equation.outvars)
            continue
        before = {x: cost for variable in inputs for x, cost in work.get(variable, {}).items()}
        own_cost = 0 if name in _FREE else _WORTH_KEEPING if name in _COSTLY else 1
        for variable in set(equation.outvars) - kept:
            chain = before | {variable: own_cost}
            cost = sum(chain.values())
            is_shared = variable in shared and cost >= _WORTH_KEEPING
            if is_shared or (cost >= _LONG_CHAIN and is_its_own(chain, variable)):
                found.add(variable)
            else:
                work[variable] = chain
    return found


def _shared(equations: Sequence[Any], results: Sequence[Any], kept: set[Any]) -> set[Any]:
    """The values that more loops need than need any one of their users.

    A value that is spread over a longer array counts too, as it is computed for each entry. So
    does a long array that is joined to another, as XLA does not vectorise a loop that joins.
    """
    loops: dict[Any, set[Any]] = {variable: {variable} for variable in results}
    most_of_a_user = dict.fromkeys(results, 1)
    spread = set()
    for equation in reversed(equations):
        own = [{x} if x in kept else loops.get(x, set()) for x in equation.outvars]
        fused, is_joined = _is_fused(equation), equation.primitive.name in ("concatenate", "pad")
        size = max((getattr(x.aval, "size", 0) for x in equation.outvars), default=0)
        for variable in _variables(equation.invars):
            needing = set().union(*own) if fused else {variable}
            loops.setdefault(variable, set()).update(needing)
            most_of_a_user[variable] = max(most_of_a_user.get(variable, 1), len(needing))
            own_size = getattr(variable.aval, "size", size)
            if fused and (size >= 8 * own_size or (is_joined and own_size > SHORT)):
                spread.add(variable)
    return spread | {x for x, needing in loops.items() if len(needing) > most_of_a_user[x]}
