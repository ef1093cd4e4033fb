"""The base of learners, strategies and environments: frozen dataclasses that are pytrees."""

import dataclasses
import functools
import re
from collections.abc import Hashable
from typing import Any, Self, dataclass_transform

import jax

from jaxvdbe.core.domains import REAL, Domain

Number = Any
"""A hyper-parameter: one number in a run, or a sequence of them, which is an axis of a grid."""


def hyper(
    domain: Domain = REAL,
    *,
    default: Any = dataclasses.MISSING,
    kw_only: bool = False,
    smooth: bool = False,
) -> Any:
    """Declare a hyper-parameter, which can be swept, differentiated and tuned.

    `smooth` promises that a strategy's probabilities are differentiable in it, and that it never
    moves an argmax. The score gradient needs that. A default of None makes it optional.
    """
    metadata = {"leaf": True, "domain": domain, "smooth": smooth}
    return dataclasses.field(default=default, kw_only=kw_only, metadata=metadata)


def data(*, default: Any = dataclasses.MISSING, kw_only: bool = False) -> Any:
    """Declare a field that holds arrays, and is never an axis."""
    if not isinstance(default, Hashable):  # A dataclass takes an array only from a factory.
        return dataclasses.field(
            default_factory=lambda: default, kw_only=kw_only, metadata={"leaf": True}
        )
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"leaf": True})


@dataclass_transform(frozen_default=True, field_specifiers=(hyper, data, dataclasses.field))
class Component:
    """Every subclass is a frozen dataclass and a pytree, with no decorator.

    Fields declared by `hyper` or `data` are leaves. All others are static: they must be hashable,
    and a new value compiles a new program. A leaf without a default that follows a field with one
    is given by keyword.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _require_keywords_after_defaults(cls)
        dataclasses.dataclass(frozen=True, eq=False)(cls)
        jax.tree_util.register_pytree_with_keys(cls, _flatten, functools.partial(_unflatten, cls))

    def replace(self, **changes: Any) -> Self:
        """A copy with other values in some fields."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def check(self) -> None:
        """Raise a ValueError if the fields do not fit together. It sees NumPy values only."""

    def is_possible(self) -> Any:
        """Whether the fields fit together, as a bool that JAX can trace. Results are NaN if not."""
        return True


def _require_keywords_after_defaults(kind: type) -> None:
    inherited = {
        field.name: field
        for base in kind.__bases__
        if dataclasses.is_dataclass(base)
        for field in dataclasses.fields(base)
    }
    own = {name: x for name, x in vars(kind).items() if isinstance(x, dataclasses.Field)}
    after_default = False
    for field in (inherited | own).values():
        if field.kw_only is True:
            continue
        if not (field.default is field.default_factory is dataclasses.MISSING):
            after_default = True
        elif after_default and field in own.values():
            field.kw_only = True


def fields(component: Any) -> list[dataclasses.Field]:
    """The fields of a component or its class, in the order of its signature."""
    return sorted(dataclasses.fields(component), key=lambda field: bool(field.kw_only))


def snake_name(kind: type) -> str:
    """`vdbe_softmax` for `VDBESoftmax`."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", kind.__name__).lower()


def is_built_in(kind: Any) -> bool:
    return kind.__module__.startswith("jaxvdbe.")


def _names(component: Any, *, leaf: bool) -> list[str]:
    return [field.name for field in fields(component) if ("leaf" in field.metadata) == leaf]


def _flatten(component: Any) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
    key = jax.tree_util.GetAttrKey
    leaves = [(key(name), getattr(component, name)) for name in _names(component, leaf=True)]
    return leaves, tuple(getattr(component, name) for name in _names(component, leaf=False))


def _unflatten(kind: type, static: tuple[Any, ...], leaves: Any) -> Any:
    """Rebuild without `__init__`, so that a `__post_init__` never sees JAX's placeholders."""
    component: Any = object.__new__(kind)
    vars(component).update(zip(_names(kind, leaf=True), leaves, strict=True))
    vars(component).update(zip(_names(kind, leaf=False), static, strict=True))
    return component
