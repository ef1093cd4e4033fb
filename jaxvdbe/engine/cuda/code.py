"""C source that is written line by line, with its types, constants and loops."""

import contextlib
import itertools
import math
from collections import ChainMap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxvdbe.engine.graph import SHORT

Index = int | str
"""A position in an array: known while printing, or the name of a C variable."""

_TYPES = {
    "bool": "bool",
    "float32": "float",
    "float64": "double",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "unsigned long long",
    "key<fry>": "unsigned long long",  # Its first word is the low half.
}


class Unprintable(Exception):
    """The turn holds something that has no rule here. The message names it."""


def c_type(dtype: Any) -> str:
    if str(dtype) not in _TYPES:
        raise Unprintable(f"the type {dtype}")
    return _TYPES[str(dtype)]


def literal(value: Any, dtype: Any) -> str:
    """A number with exactly its bits."""
    kind, number = c_type(dtype), np.asarray(value, dtype).item()
    if not isinstance(number, float):
        return f"(({kind}){int(number) % 2**64}ull)" if number < 0 else f"(({kind}){int(number)}u)"
    if math.isfinite(number):
        return f"(({kind}){number.hex()})"
    return f"(({kind})bits_as<float>({np.float32(number).view(np.uint32)}u))"


class Code:
    """The body of a function. Every intermediate value gets a constant of its own."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.in_scope: ChainMap[Any, str] = ChainMap()  # the names of what is computed already
        self._numbers = itertools.count()

    def new_name(self, letter: str) -> str:
        return f"{letter}{next(self._numbers)}"

    def line(self, text: str) -> None:
        self.lines.append("  " * len(self.in_scope.maps) + text)

    def declare(self, dtype: Any, text: str) -> str:
        """A new constant, for an expression whose value may change later."""
        name = self.new_name("v")
        self.line(f"const {c_type(dtype)} {name} = {text};")
        return name

    def let(self, dtype: Any, text: str) -> str:
        """A constant for an expression of other constants, which is computed once."""
        if (key := (str(dtype), text)) not in self.in_scope:
            self.in_scope[key] = self.declare(dtype, text)
        return self.in_scope[key]

    def variable(self, dtype: Any, text: str = "0") -> str:
        name = self.new_name("c")
        self.line(f"{c_type(dtype)} {name} = {text};")
        return name

    @contextlib.contextmanager
    def braces(self, heading: str) -> Iterator[None]:
        self.line(f"{heading} {{")
        self.in_scope = self.in_scope.new_child()
        yield
        self.in_scope = self.in_scope.parents
        self.line("}")

    def count(self, size: int) -> Iterator[Index]:
        """0 to `size` - 1: one by one if they are few, and else once, as the counter of a loop."""
        if size <= SHORT:
            yield from range(size)
            return
        name = self.new_name("i")
        with self.braces(f"for (int {name} = 0; {name} < {size}; {name}++)"):
            yield name

    def total(self, *terms: tuple[Index, int]) -> Index:
        """The sum of indices times numbers."""
        known = sum(int(index * factor) for index, factor in terms if not isinstance(index, str))
        parts = [
            index if factor == 1 else f"{index} * {factor}"
            for index, factor in terms
            if isinstance(index, str) and factor
        ]
        if not parts:
            return known
        text = " + ".join([*parts, str(known)] if known else parts)
        return text if text.isidentifier() else self.let("int32", text)

    def flat(self, at: Sequence[Index], shape: Sequence[int]) -> Index:
        """The position in row-major order. Along an axis of one entry, any index means 0."""
        axes = [axis for axis, size in enumerate(shape) if size != 1]
        return self.total(*((at[axis], math.prod(shape[axis + 1 :])) for axis in axes))

    def unflat(self, position: Index, shape: Sequence[int]) -> list[Index]:
        """The inverse of `flat`."""
        at: list[Index] = []
        for axis, size in enumerate(shape):
            stride = math.prod(shape[axis + 1 :])
            if size == 1 or not isinstance(position, str):
                at.append(0 if size == 1 else int(position) // stride % size)
            elif size == math.prod(shape):
                at.append(position)
            else:
                at.append(self.let("int32", f"(unsigned){position} / {stride}u % {size}u"))
        return at
