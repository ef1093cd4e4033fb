"""Tracing a function to a jaxpr, and running that jaxpr one equation at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

# Importing these from `jax.extend` would add settings to JAX, and so make a user's `jit` trace
# again if that import happened inside it.
ClosedJaxpr = Any
JaxprEqn = Any

Apply = Callable[[JaxprEqn, list[Any]], Sequence[Any]]


def trace(function: Callable[..., Any], *arguments: Any) -> tuple[ClosedJaxpr, Any]:
    """The jaxpr of `function` over the leaves of `arguments`, and the tree of its results."""
    jaxpr, results = jax.make_jaxpr(function, return_shape=True)(*arguments)
    return jaxpr, jax.tree.structure(results)


def bind(equation: JaxprEqn, operands: Sequence[Any], **changes: Any) -> list[Any]:
    """Apply an equation's primitive as JAX would, with `changes` to its parameters."""
    primitive = equation.primitive
    result = primitive.bind(*operands, **primitive.get_bind_params(equation.params | changes))
    return list(result) if primitive.multiple_results else [result]


def interpret(closed: ClosedJaxpr, operands: Sequence[Any], apply: Apply) -> list[Any]:
    """Run the equations that the results depend on through `apply`."""
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *operands], strict=True))

    def look_up(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if hasattr(atom, "val") else values[atom] for atom in atoms]

    for equation in _needed(jaxpr.eqns, jaxpr.outvars):
        results = apply(equation, look_up(equation.invars))
        values.update(zip(equation.outvars, results, strict=True))
    return look_up(jaxpr.outvars)


def constants(jaxpr: Any) -> Iterator[Any]:
    """Every array that a jaxpr, closed or not, holds at any depth."""
    yield from getattr(jaxpr, "consts", ())
    for equation in jaxpr.eqns:
        yield from (atom.val for atom in equation.invars if hasattr(atom, "val"))
        for parameter in equation.params.values():
            for inner in parameter if isinstance(parameter, tuple) else [parameter]:
                if hasattr(inner, "eqns"):
                    yield from constants(inner)


def _needed(equations: Sequence[JaxprEqn], results: Sequence[Any]) -> list[JaxprEqn]:
    wanted, kept = set(map(id, results)), []
    for equation in reversed(equations):
        if equation.effects or any(id(variable) in wanted for variable in equation.outvars):
            wanted.update(map(id, equation.invars))
            kept.append(equation)
    return kept[::-1]
