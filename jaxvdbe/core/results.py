"""Results that say which back end computed them."""

from dataclasses import dataclass
from typing import Any, Self

import jax


@dataclass(frozen=True)
class Backend:
    """What does the runs, and why."""

    name: str  # "cuda" for one printed kernel, or "xla"
    reason: str

    def __str__(self) -> str:
        return f"{self.name} ({self.reason})"


class SaysBackend:
    """Gives a named tuple the attribute `backend`, which passes through `jit` and `vmap`.

    It is no field, so that the tuple holds nothing but results.
    """

    backend: Backend | None = None

    def __init_subclass__(cls) -> None:
        def flatten(result: Any) -> tuple[list[tuple[Any, Any]], Backend | None]:
            keys = map(jax.tree_util.GetAttrKey, result._fields)
            return list(zip(keys, result, strict=True)), result.backend

        def unflatten(backend: Backend | None, entries: Any) -> Any:
            return cls(*entries).computed_by(backend)

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def _replace(self, **changes: Any) -> Self:
        return super()._replace(**changes).computed_by(self.backend)  # type: ignore[misc]

    def computed_by(self, backend: Backend | None) -> Self:
        self.backend = backend
        return self
