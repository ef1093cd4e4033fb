"""Rewriting a step, written in plain `jax.numpy`, into the form that XLA runs fast across lanes.

The rewritten step computes the same thing, and the same bits whatever the number of lanes:

- A short array becomes one scalar for each entry, so that vectors run across lanes.
- Indexing becomes flat reads and writes.
- A long sum is taken in a fixed order, where XLA would choose one by the shape.
- Products are rounded on their own, where XLA would sometimes fuse them into a sum.

A primitive that has no rule here runs unchanged.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxvdbe.lanes import scalars
from jaxvdbe.lanes.indexing import Indexer
from jaxvdbe.lanes.jaxprs import JaxprEqn, bind, interpret, trace
from jaxvdbe.lanes.scalars import each, is_short, join, split

Result = TypeVar("Result")

_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_PRODUCTS = {"mul", "div", "integer_pow", "square"}


def for_lanes(function: Callable[..., Result], *arguments: Any, never: Array) -> Result:
    """`function(*arguments)`, rewritten. The result cannot be differentiated.

    `never` is a false flag that the compiler cannot prove to be false.
    """
    closed, structure = trace(function, *arguments)
    rewriter = _Rewriter(never)
    leaves = jax.tree.leaves(arguments)
    leaves = [rewriter.rounded(leaf) if jnp.ndim(leaf) == 0 else leaf for leaf in leaves]
    return jax.tree.unflatten(structure, map(join, interpret(closed, leaves, rewriter.apply)))


class _Rewriter:
    def __init__(self, never: Array) -> None:
        self.never, self.zero = never, jnp.where(never, 1.0, -0.0)
        self.indexer = Indexer(never)

    def rounded(self, x: Any) -> Any:
        """`x + 0`, through which the compiler can neither fuse nor fold constants."""
        dtype = jax.typeof(x).dtype
        if not jnp.issubdtype(dtype, jnp.floating):
            return x
        return lax.add(x, lax.convert_element_type(self.zero, dtype))

    def apply(self, equation: JaxprEqn, operands: list[Any]) -> list[Any]:
        name, params = equation.primitive.name, equation.params
        if name in _CALLS:
            return interpret(params[_CALLS[name]], operands, self.apply)
        if name == "while":
            return self._loop(operands, **params)
        if name == "optimization_barrier":
            return [_entrywise(lax.optimization_barrier, x) for x in operands]
        result = self._rewrite(equation, operands)
        if result is None:
            return self._bind(equation, *map(join, operands))
        return [result if np.ndim(result) else join(result)]

    def _bind(self, equation: JaxprEqn, *operands: Any) -> list[Any]:
        results = bind(equation, operands)
        return list(map(self.rounded, results)) if equation.primitive.name in _PRODUCTS else results

    def _rewrite(self, equation: JaxprEqn, operands: list[Any]) -> Any:
        name, params = equation.primitive.name, equation.params
        short = [is_short(atom.aval) for atom in [*equation.invars, *equation.outvars]]
        if all(short) and name in scalars.ELEMENTWISE:
            return each(lambda *entries: self._bind(equation, *entries)[0], *operands)
        if all(short) and name in scalars.RULES:
            return scalars.RULES[name](*map(split, operands), **params)
        if name in ("dynamic_slice", "gather") and all(short[1:]):
            return getattr(self.indexer, name)(*operands, **params)
        if name in ("scatter", "scatter-add") and all(short[1:3]):
            return self.indexer.scatter(*operands, add=name == "scatter-add", **params)
        if name in scalars.COMBINE and operands[0].size:
            by_halves = functools.partial(_reduce_by_halves, scalars.COMBINE[name])
            return functools.reduce(by_halves, sorted(params["axes"])[::-1], join(operands[0]))
        if name == "dot_general" and params["dimension_numbers"][1] == ((), ()):
            return self._dot(operands, params["dimension_numbers"][0], equation.outvars[0].aval)
        return None

    def _dot(self, operands: list[Any], contracted: Any, aval: Any) -> Any:
        """A product with a vector, as a sum of rounded products."""
        if sorted(map(np.ndim, operands))[0] != 1 or len(contracted[0]) != 1:
            return None

        def dot(*pair: Array) -> Array:
            a, b = (jnp.moveaxis(x, axis, -1) for x, (axis,) in zip(pair, contracted, strict=True))
            a, b = jnp.broadcast_arrays(a.astype(aval.dtype), b.astype(aval.dtype))
            return (a * b).sum(-1).astype(aval.dtype)

        return interpret(trace(dot, *map(join, operands))[0], operands, self.apply)[0]

    def _loop(self, operands: list[Any], cond_nconsts: int, body_nconsts: int, **p: Any) -> Any:
        for_test, operands = operands[:cond_nconsts], operands[cond_nconsts:]
        for_body, carry = operands[:body_nconsts], operands[body_nconsts:]

        def run(jaxpr: Any, constants: list[Any], carry: list[Any]) -> list[Any]:
            return list(map(join, interpret(jaxpr, constants + carry, _Rewriter(self.never).apply)))

        return lax.while_loop(
            lambda carry: run(p["cond_jaxpr"], for_test, carry)[0],
            lambda carry: run(p["body_jaxpr"], for_body, carry),
            list(map(join, carry)),
        )


def _entrywise(function: Callable[[Any], Any], x: Any) -> Any:
    return each(function, x) if scalars.is_split(x) else function(x)


def _reduce_by_halves(combine: scalars.Binary, x: Array, axis: int) -> Array:
    x, odd = jnp.moveaxis(x, axis, -1), []
    while half := x.shape[-1] // 2:
        odd += [x[..., -1]] * (x.shape[-1] % 2)
        x = combine(x[..., :half], x[..., half : 2 * half])
        if half.bit_length() % 3 == 0:  # One fusion of all levels would take long to compile.
            x = lax.optimization_barrier(x)
    return lax.optimization_barrier(functools.reduce(combine, odd, x[..., 0]))
