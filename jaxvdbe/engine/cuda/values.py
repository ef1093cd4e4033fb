"""Arrays as the printer sees them, and the memory that holds some of them.

A short array is one C constant for each entry. A long one is a recipe for any of its entries, so
that a chain of operations on whole tables becomes one loop with nothing stored in between.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from jaxvdbe.engine.cuda.code import Code, Index


@dataclass(eq=False)
class Value:
    """An array that never changes."""

    code: Code
    shape: tuple[int, ...]
    dtype: Any
    recipe: Callable[[Index], str]  # prints what an entry takes, and returns its name
    cost: float = 0  # the operations that one entry takes
    reads: dict["Table", bool] = field(default_factory=dict)  # True where entry i reads just i
    table: "Table | None" = None  # where it lies as it is

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def entry(self, position: Index) -> str:
        if (self, position) not in self.code.in_scope:
            self.code.in_scope[self, position] = self.recipe(position)
        return self.code.in_scope[self, position]

    def at(self, at: Sequence[Index]) -> str:
        return self.entry(self.code.flat(at, self.shape))


def of_names(code: Code, aval: Any, names: Sequence[str]) -> Value:
    """A short array from the names of its entries."""

    def pick(position: Index) -> str:
        if not isinstance(position, str):
            return names[position]
        choices = [f"{position} == {k} ? {name} : " for k, name in enumerate(names[:-1])]
        return code.let(aval.dtype, "".join(choices) + names[-1])

    return Value(code, aval.shape, aval.dtype, pick)


def derived(
    code: Code,
    aval: Any,
    recipe: Callable[[Index], str],
    sources: Sequence[Value],
    *,
    in_step: bool = False,
    cost: float = 1,
) -> Value:
    """An array that is computed from others: `in_step` if entry i needs only their entries i."""
    reads: dict[Table, bool] = {}
    for source in sources:
        for table, aligned in source.reads.items():
            aligned &= in_step and source.size == aval.size
            reads[table] = aligned and reads.get(table, True)
    return Value(code, aval.shape, aval.dtype, recipe, cost + sum(x.cost for x in sources), reads)


class Registers:
    """A short array that can change, as one C variable for each entry."""

    def __init__(self, code: Code, aval: Any) -> None:
        self.code, self.aval = code, aval
        self.names = [code.variable(aval.dtype) for _ in range(aval.size)]

    def store(self, position: Index, text: str) -> None:
        for k, name in enumerate(self.names):
            if isinstance(position, str):
                self.code.line(f"{name} = {position} == {k} ? {text} : {name};")
            elif position == k:
                self.code.line(f"{name} = {text};")

    def now(self) -> Value:
        copies = [self.code.declare(self.aval.dtype, name) for name in self.names]
        return of_names(self.code, self.aval, copies)


class Table:
    """A long array in memory. Its entries are named by a macro, which says where it lies."""

    def __init__(self, code: Code, aval: Any, *, changes: bool = True) -> None:
        self.code, self.aval, self.changes = code, aval, changes
        self.name = code.new_name("T")
        self.is_read = False

    def store(self, position: Index, text: str) -> None:
        self.code.line(f"{self.name}({position}) = {text};")

    def now(self) -> Value:
        """What it holds, which is good until the next `store`."""

        def load(position: Index) -> str:
            self.is_read = True
            return self.code.declare(self.aval.dtype, f"{self.name}({position})")

        reads = {self: True} if self.changes else {}
        return Value(self.code, self.aval.shape, self.aval.dtype, load, 1, reads, self)


Home = Registers | Table
