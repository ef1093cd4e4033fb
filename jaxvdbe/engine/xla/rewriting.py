"""Rewriting a turn, written in plain JAX, into the form that XLA runs fast across lanes.

The rewritten turn computes the same thing, and the same bits whatever the number of lanes:

- A short array becomes one scalar for each entry, so that vectors run across lanes.
- Indexing becomes flat reads and writes, and branches and loops become masks.
- A long sum is taken in a fixed order, where XLA would choose one by the shape.
- Products are rounded on their own, where XLA would sometimes fuse them into a sum.

An operation that has no rule here runs unchanged.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxvdbe.core.settings import is_key
from jaxvdbe.engine.access import access_of
from jaxvdbe.engine.graph import Block, Op, Var, bind, signature
from jaxvdbe.engine.tracing import graph_of
from jaxvdbe.engine.xla import masking, scalars
from jaxvdbe.engine.xla.barriers import with_barriers
from jaxvdbe.engine.xla.indexing import Indexer
from jaxvdbe.engine.xla.masking import Known
from jaxvdbe.engine.xla.ordering import Ordering
from jaxvdbe.engine.xla.scalars import each, is_short, join, split

Result = TypeVar("Result")

_PRODUCTS = {"mul", "div", "integer_pow", "square"}


def for_lanes(
    function: Callable[..., Result], *arguments: Any, never: Array, **options: bool
) -> Result:
    """`function(*arguments)`, rewritten. The result cannot be differentiated.

    `never` is a false flag that the compiler cannot prove to be false. The options are those of
    `graph_of`. A map that is kept becomes a `vmap`.
    """
    graph, structure = graph_of(function, *arguments, **options)

    def rewritten(leaves: list[Any]) -> list[Any]:
        rewriter = Rewriter(never, zero)
        leaves = [rewriter.rounded(leaf) if jnp.ndim(leaf) == 0 else leaf for leaf in leaves]
        known = dict(zip(graph.parameters, leaves, strict=True))
        return list(map(join, rewriter.run(graph, known, None)))

    zero = jnp.where(never, 1.0, -0.0)
    return jax.tree.unflatten(structure, with_barriers(rewritten, jax.tree.leaves(arguments)))


class Rewriter:
    """Runs the blocks of a graph on JAX's tracers, by the rules above."""

    def __init__(self, never: Array, zero: Array) -> None:
        self.never, self.zero = never, zero
        self.indexer = Indexer(never)
        self.ordering = Ordering(self.indexer)
        self.computed: dict[Any, tuple[list[Any], list[Any]]] = {}

    def for_inner_loop(self) -> "Rewriter":
        """One whose tracers cannot leak out of the loop's body."""
        return Rewriter(self.never, self.zero)

    def rounded(self, x: Any) -> Any:
        """`x + 0`, through which the compiler can neither fuse nor fold constants."""
        dtype = jax.typeof(x).dtype
        if is_key(x) or not jnp.issubdtype(dtype, jnp.floating):
            return x
        return lax.add(x, lax.convert_element_type(self.zero, dtype))

    def run(
        self, block: Block, known: Known, mask: Any, replaced: Known | None = None
    ) -> list[Any]:
        """The block's results. A variable in `replaced` has that value where the mask is false."""

        def look_up(variables: Iterable[Var]) -> list[Any]:
            return [known[var] if var.block else var.constant for var in variables]

        for op in block.ops:
            overwritten = {var.earlier for var in op.outputs}
            operands = [
                self.ordering.ready_for(op, x) if var in overwritten else x
                for var, x in zip(op.inputs, look_up(op.inputs), strict=True)
            ]
            results = self._apply(op, operands, known, mask)
            self.ordering.note(op, look_up(op.uses() - overwritten), results)
            for var, result in zip(op.outputs, results, strict=True):
                if replaced and var in replaced:
                    result = masking.choose(mask, result, replaced[var])
                known[var] = result
        return look_up(block.results)

    def _apply(self, op: Op, operands: list[Any], known: Known, mask: Any) -> list[Any]:
        if op.is_control and op.name == "cond":
            return masking.branches(self, op, operands[0], known, mask)
        if op.is_control:
            return masking.loop(self, op, operands, known, mask)
        if op.is_scatter:
            return self._scatter(op, operands, known, mask)
        if op.blocks:
            return self._map(op.blocks[0], operands, known)
        if mask is not None and ("callback" in op.name or op.name == "debug_print"):
            return masking.masked_callback(op, list(map(join, operands)), mask)
        if op.has_effects:
            return bind(op.equation, list(map(join, operands)))
        # The graph has no repeats, except between branches, which all run here.
        if (key := signature(op.equation, operands)) not in self.computed:
            self.computed[key] = operands, self._compute(op, operands)
        return self.computed[key][1]

    def _compute(self, op: Op, operands: list[Any]) -> list[Any]:
        result = self._rewrite(op, operands)
        if result is None:
            return self._bind(op, *map(join, operands))
        results = result if op.equation.primitive.multiple_results else [result]
        return [x if np.ndim(x) else join(x) for x in results]

    def _bind(self, op: Op, *operands: Any) -> list[Any]:
        results = bind(op.equation, operands)
        return list(map(self.rounded, results)) if op.name in _PRODUCTS else results

    def _rewrite(self, op: Op, operands: list[Any]) -> Any:
        """The result by one of the rules, or None if none applies."""
        short = [is_short(var.aval) for var in op.inputs + op.outputs]
        if all(short) and op.name in scalars.ELEMENTWISE:
            return each(lambda *entries: self._bind(op, *entries)[0], *operands)
        if all(short) and op.name in scalars.RULES:
            parameters = op.parameters_for(rule := scalars.RULES[op.name])
            return None if parameters is None else rule(*map(split, operands), **parameters)
        if all(short[1:]) and (access := access_of(op)):
            return self.indexer.read(access, operands, op.outputs[0].aval)
        if op.name in ("reduce_sum", "reduce_max", "reduce_min") and operands[0].size:
            parameters = op.parameters_for(_reduce)
            return parameters and _reduce(scalars.COMBINE[op.name], join(operands[0]), **parameters)
        if op.name == "dot_general" and (parameters := op.parameters_for(_product_with_vector)):
            product = _product_with_vector(op, **parameters)
            return None if product is None else self._inline(product, op, operands)
        return None

    def _inline(self, function: Callable[..., Any], op: Op, operands: list[Any]) -> Any:
        graph, _ = graph_of(function, *op.shapes())
        return self.run(graph, dict(zip(graph.parameters, operands, strict=True)), None)[0]

    def _scatter(self, op: Op, operands: list[Any], known: Known, mask: Any) -> list[Any]:
        def combine(*pair: Any) -> Any:
            block = op.blocks[0]
            return self.run(block, known | dict(zip(block.parameters, pair, strict=True)), None)[0]

        access = access_of(op)
        if access and all(is_short(var.aval) for var in op.inputs[1:]):
            return [self.indexer.write(access, operands, combine if op.blocks else None, mask)]
        operands = list(map(join, operands))
        if mask is None:
            return bind(op.equation, operands)
        return masking.masked_scatter(op, operands, mask)

    def _map(self, body: Block, operands: list[Any], known: Known) -> list[Any]:
        def one(entries: list[Any]) -> list[Any]:
            given = known | dict(zip(body.parameters, entries, strict=True))
            return list(map(join, self.for_inner_loop().run(body, given, None)))

        return jax.vmap(functools.partial(with_barriers, one))(list(map(join, operands)))


def _reduce(combine: scalars.Binary, x: Array, *, axes: Any) -> Array:
    for axis in sorted(axes, reverse=True):
        x = _reduce_by_halves(combine, x, axis)
    return x


def _reduce_by_halves(combine: scalars.Binary, x: Array, axis: int) -> Array:
    x, odd = jnp.moveaxis(x, axis, -1), []
    while half := x.shape[-1] // 2:
        odd += [x[..., -1]] * (x.shape[-1] % 2)
        x = combine(x[..., :half], x[..., half : 2 * half])
        if half.bit_length() % 3 == 0:  # One fusion of all levels would take long to compile.
            x = lax.optimization_barrier(x)
    return lax.optimization_barrier(functools.reduce(combine, odd, x[..., 0]))


def _product_with_vector(
    op: Op, *, dimension_numbers: Any, precision: Any, preferred_element_type: Any
) -> Callable[..., Array] | None:
    """The product as a function that sums rounded products, or None if it has no vector."""
    (contracted, batched), dtype = dimension_numbers, op.outputs[0].aval.dtype
    if batched != ((), ()) or len(contracted[0]) != 1 or min(x.aval.ndim for x in op.inputs) != 1:
        return None

    def product(*pair: Array) -> Array:
        a, b = (jnp.moveaxis(x, axis, -1) for x, (axis,) in zip(pair, contracted, strict=True))
        a, b = jnp.broadcast_arrays(a.astype(dtype), b.astype(dtype))
        return (a * b).sum(-1).astype(dtype)

    return product
