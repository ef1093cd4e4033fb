"""The hyper-parameters of a learner and a strategy, by name: reading, checking and replacing."""

from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxvdbe.component import Component, fields
from jaxvdbe.domains import Domain

L = TypeVar("L", bound=Component)
S = TypeVar("S", bound=Component)


class Hyper(NamedTuple):
    """One hyper-parameter that has a value."""

    owner: int  # 0 for the learner, 1 for the strategy
    field: str
    value: Any
    domain: Domain
    smooth: bool


class Method(NamedTuple, Generic[L, S]):
    """A learner with a strategy."""

    learner: L
    strategy: S

    def hypers(self) -> dict[str, Hyper]:
        """The learner's, then the strategy's, whose name gains `strategy_` if it is taken."""
        found: dict[str, Hyper] = {}
        for owner, component in enumerate(self):
            for field in fields(component):
                value, about = getattr(component, field.name), field.metadata
                if "domain" in about and not (value is None and field.default is None):
                    name = f"strategy_{field.name}" if field.name in found else field.name
                    found[name] = Hyper(owner, field.name, value, about["domain"], about["smooth"])
        return found

    def values(self) -> dict[str, Any]:
        return {name: hyper.value for name, hyper in self.hypers().items()}

    def axes(self) -> dict[str, Any]:
        """The hyper-parameters of a checked method that have a list of values."""
        return {name: value for name, value in self.values().items() if value.ndim}

    def with_values(self, values: Mapping[str, Any]) -> "Method[L, S]":
        hypers, parts = self.hypers(), jax.tree.map(lambda leaf: leaf, self)
        for name, value in values.items():
            vars(parts[hypers[name].owner])[hypers[name].field] = value
        return parts

    def checked(self, *, axes: bool) -> "Method[L, S]":
        """The same with float arrays for values. Those that are not traced are checked."""
        for component in self:
            check_static_fields(component)
        hypers = self.hypers().items()
        method = self.with_values({name: _floats(name, hyper, axes) for name, hyper in hypers})
        for component in method:
            if not is_traced(component):
                component.check()
        return method


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def float_type() -> np.dtype:
    """float32, or float64 where JAX is set to it."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def check_static_fields(component: Component) -> None:
    for field in fields(component):
        if "leaf" not in field.metadata:
            try:
                hash(getattr(component, field.name))
            except TypeError:
                raise ValueError(
                    f"{field.name} of {type(component).__name__} cannot hold a list or an array: "
                    "only a field declared by hyper() can be swept, and data() declares arrays"
                ) from None


def _floats(name: str, hyper: Hyper, axes: bool) -> Any:
    traced = is_traced(hyper.value)
    value = jnp.asarray(hyper.value, float) if traced else _on_host(name, hyper.value)
    if value.ndim > 1:
        raise ValueError(f"{name} must be a number or a flat list, got shape {value.shape}")
    if value.ndim and not axes:
        raise ValueError(f"{name} must be one number here: sweep and train_grid take lists")
    if not value.size:
        raise ValueError(f"{name} is an empty list: give at least one value")
    if not traced:
        _check_range(name, np.ravel(value), hyper.domain)
    return value


def _on_host(name: str, value: Any) -> np.ndarray:
    entries = value if isinstance(value, list | tuple) else [value]
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "iuf" or any(isinstance(entry, bool) for entry in entries):
        raise ValueError(f"{name} must be a number or a list of numbers, got {value!r}")
    # By way of decimals, the float32 nearest to 0.04 gets the label 0.04.
    return (array.astype(str) if array.dtype == np.float32 else array).astype(np.float64)


def _check_range(name: str, values: np.ndarray, domain: Domain) -> None:
    for value in values[~domain.contains(values)]:
        raise ValueError(f"{name} must be {domain}, got {value:g}")
    limits, sizes = np.finfo(float_type()), np.abs(values)
    for value in values[(sizes > limits.max) | (sizes < limits.tiny) & (sizes > 0)]:
        raise ValueError(f"{name} = {value:g} does not fit in {limits.dtype}")
    distinct, counts = np.unique(values.astype(limits.dtype), return_counts=True)
    for value in distinct[counts > 1]:
        raise ValueError(f"{name} repeats the value {value:g}")
