"""What JAX compiles for: the classes, static fields, shapes and types of a pytree."""

from typing import Any, NamedTuple

import jax


class Structure(NamedTuple):
    """A pytree without its numbers, which can be the key of a cache."""

    tree: Any
    avals: tuple[Any, ...]

    def shapes(self) -> Any:
        return self.tree.unflatten(
            jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in self.avals
        )


def structure_of(tree: Any) -> Structure:
    leaves, definition = jax.tree.flatten(tree)
    return Structure(definition, tuple(map(jax.typeof, leaves)))
