"""Many runs of one setup, and the one place where settings and seeds become runs."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxvdbe.core.noise import Words
from jaxvdbe.core.settings import is_traced
from jaxvdbe.core.setup import Setup

Axis = dict[str, Any]
"""The values [setting] of the hyper-parameters that change together along one axis."""


class Runs(NamedTuple):
    """Runs that differ in their keys and in some of their numbers."""

    setup: Setup
    numbers: dict[str, Any]  # each hyper-parameter that differs between them, [run]
    words: Words  # their keys, [run]

    @classmethod
    def of_grid(
        cls, setup: Setup, axes: Sequence[Axis], words: Words, part: range | None = None
    ) -> "Runs":
        """Every setting of the axes with every key [seed], numbered with the seed last.

        `part` picks some of them by their numbers.
        """
        shape = (*(len(next(iter(axis.values()))) for axis in axes), len(words[0]))
        part = range(math.prod(shape)) if part is None else part
        xp: Any = jnp if is_traced((axes, words)) else np
        *settings, seed = xp.unravel_index(xp.arange(part.start, part.stop), shape)
        numbers = {
            name: values[at]
            for axis, at in zip(axes, settings, strict=True)
            for name, values in axis.items()
        }
        return cls(setup, numbers, (words[0][seed], words[1][seed]))

    @property
    def size(self) -> int:
        return len(self.words[0])

    def first_setup(self) -> Setup:
        """That of the first run. Those of all the others have the same shapes and types."""
        return self.setup.with_numbers({name: x[0] for name, x in self.numbers.items()})

    def take(self, which: Any) -> "Runs":
        numbers, words = jax.tree.map(lambda x: x[which], (self.numbers, self.words))
        return Runs(self.setup, numbers, words)

    def map(self, function: Any, *arguments: Any) -> Any:
        """`function(setup, ...)` for each run, with its setup and its entry of each argument."""

        def in_one(numbers: dict[str, Any], *entries: Any) -> Any:
            return function(self.setup.with_numbers(numbers), *entries)

        return jax.vmap(in_one)(self.numbers, *arguments)


def axes_of(setup: Setup) -> list[Axis]:
    """An axis for each hyper-parameter that has a list of values."""
    return [{name: values} for name, values in setup.axes().items()]
