"""A traced function as a graph of operations, which is what both back ends read."""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax

SHORT = 16
"""An array of up to this many entries is held as one scalar for each. More would compile slowly."""

_HINTS = {"sharding", "out_sharding", "indices_are_sorted", "unique_indices", "weak_type"}
"""Parameters of JAX's primitives that never change a value."""


@dataclass(eq=False)
class Var:
    """One array. It is made once, by an operation, as a parameter of a block, or as a constant."""

    aval: Any  # its shape and type
    block: "Block | None" = None  # None for a constant
    constant: Any = None
    earlier: "Var | None" = None  # the table of which it is a later version, in the same memory

    def origin_in(self, block: "Block") -> "Var":
        """Its earliest version in `block`, or the version that came in from outside."""
        var = self
        while var.block is block and var.earlier is not None:
            var = var.earlier
        return var


@dataclass(eq=False)
class Op:
    """One of JAX's primitives, applied.

    A "cond" has its index as its input and its branches as its blocks. A "while" has its first
    carry as its inputs, and its test and body as its blocks. A scatter that combines the old
    entry with the new has a block that does so. Without blocks, an operation is as JAX traced it.
    """

    equation: Any
    inputs: list[Var]
    outputs: list[Var]
    blocks: Sequence["Block"] = ()
    counted: bool = False  # a loop that takes the same number of rounds in every run

    @property
    def name(self) -> str:
        return self.equation.primitive.name

    @property
    def is_control(self) -> bool:
        return self.name in ("cond", "while") and bool(self.blocks)

    @property
    def is_scatter(self) -> bool:
        return self.name.startswith("scatter")

    @property
    def has_effects(self) -> bool:
        if self.is_control:
            return any(op.has_effects for block in self.blocks for op in block.ops)
        return bool(self.equation.effects)

    def shapes(self) -> list[jax.ShapeDtypeStruct]:
        """Of its inputs."""
        avals = [var.aval for var in self.inputs]
        return [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in avals]

    def uses(self) -> set[Var]:
        """Its inputs, and all that its blocks take from outside."""
        return set(self.inputs).union(*(block.from_outside() for block in self.blocks))

    def parameters_for(self, rule: Callable[..., Any]) -> dict[str, Any] | None:
        """The keyword-only arguments of `rule`, or None if the rule would overlook a parameter.

        So a parameter that a later JAX adds costs speed, and never gives a wrong number.
        """
        names, given = _keywords(rule), self.equation.params
        unknown = [given[name] for name in given.keys() - names - _HINTS]
        if any(value is not None and value != () for value in unknown):
            return None
        return {name: given[name] for name in names if name in given}


@dataclass(eq=False)
class Block:
    """Operations in order. They may use any variable of the blocks around them."""

    parameters: list[Var] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    results: list[Var] = field(default_factory=list)

    def used(self) -> set[Var]:
        return set(self.results).union(*(op.uses() for op in self.ops))

    def from_outside(self) -> set[Var]:
        return {var for var in self.used() if var.block is not self}

    def all_ops(self) -> Iterator[Op]:
        """At any depth."""
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.all_ops()


def bind(equation: Any, operands: Sequence[Any], **changes: Any) -> list[Any]:
    """Apply an equation's primitive as JAX would, with `changes` to its parameters."""
    primitive = equation.primitive
    with equation.ctx.manager:
        result = primitive.bind(*operands, **primitive.get_bind_params(equation.params | changes))
    return list(result) if primitive.multiple_results else [result]


def signature(equation: Any, operands: Sequence[Any]) -> Any:
    """A key that two applications share only if they compute the same from the same objects."""
    return equation.primitive, *equation.params.items(), *map(id, operands)


@functools.cache
def _keywords(rule: Callable[..., Any]) -> set[str]:
    parameters = inspect.signature(rule).parameters.values()
    return {parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY}
