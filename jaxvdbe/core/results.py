"""Results that say which back end computed them."""

from dataclasses import dataclass, field
from typing import Any, Self

import jax


@dataclass(frozen=True)
class Backend:
    """What does the runs, and why."""

    name: str  # "cuda" for one printed kernel, or "xla"
    reason: str

    def __str__(self) -> str:
        return f"{self.name} ({self.reason})"


@dataclass(frozen=True)
class _Label:
    """All labels are equal, so that `jax.tree.map` can compare the results of two back ends."""

    backend: Backend | None = field(compare=False)


class SaysBackend:
    """Gives a named tuple the attribute `backend`, which passes through `jit` and `vmap`.

    It is no field, so that the tuple holds nothing but results.
    """

    backend: Backend | None = None

    def __init_subclass__(cls) -> None:
        def flatten(result: Any) -> tuple[list[tuple[Any, Any]], _Label]:
            keys = map(jax.tree_util.GetAttrKey, result._fields)
            return list(zip(keys, result, strict=True)), _Label(result.backend)

        def unflatten(label: _Label, entries: Any) -> Any:
            return cls(*entries).computed_by(label.backend)

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def _replace(self, **changes: Any) -> Self:
        return super()._replace(**changes).computed_by(self.backend)  # type: ignore[misc]

    def computed_by(self, backend: Backend | None) -> Self:
        self.backend = backend
        return self
