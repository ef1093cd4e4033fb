"""A task with a learner and a strategy, and their numbers by name."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxvdbe.core.component import Component, data, fields, is_built_in
from jaxvdbe.core.domains import Domain
from jaxvdbe.core.errors import Refusal, asking_users_code
from jaxvdbe.core.settings import float_type, is_traced

Path = tuple[str, ...]

_CODE = jax.make_user_context(None)


class Hyper(NamedTuple):
    """One hyper-parameter that has a value."""

    path: Path  # the fields that lead to it, such as ("strategy", "sigma")
    value: Any
    domain: Domain
    smooth: bool

    @property
    def owner(self) -> str:
        """One of "env", "learner" and "strategy"."""
        return self.path[0]


class Setup(Component):
    """All that a run is made of, except its key and its length."""

    env: Any = data()
    learner: Any = data()
    strategy: Any = data()
    code: str | None = None  # the fingerprint of the user's code, if there is any

    def tracing(self) -> Any:
        """A context for calling the user's methods, in which JAX has no trace of older code."""
        return _CODE(self.code)

    def parts(self) -> Iterator[tuple[Path, Component]]:
        """The learner, the strategy and the task, each followed by the components that it holds."""
        for owner in "learner", "strategy", "env":
            yield from _with_nested((owner,), getattr(self, owner))

    def has_users_code(self) -> bool:
        """Whether a class of the user's takes part, or a function that is given as a field."""
        return any(
            not is_built_in(type(part)) or any(map(callable, vars(part).values()))
            for _, part in self.parts()
        )

    def hypers(self) -> dict[str, Hyper]:
        """Every hyper-parameter, under the name of its field.

        Where an earlier part has taken that name, it is named by its whole path, as in
        `strategy_alpha`.
        """
        found: dict[str, Hyper] = {}
        for path, part in self.parts():
            for field in fields(part):
                value, about = getattr(part, field.name), field.metadata
                if "domain" in about and not (value is None and field.default is None):
                    hyper = Hyper((*path, field.name), value, about["domain"], about["smooth"])
                    found["_".join(hyper.path) if field.name in found else field.name] = hyper
        return found

    def method_hypers(self) -> dict[str, Hyper]:
        """Those of the learner and the strategy, which can be swept, differentiated and tuned."""
        return {name: hyper for name, hyper in self.hypers().items() if hyper.owner != "env"}

    def method_numbers(self) -> dict[str, Any]:
        return {name: hyper.value for name, hyper in self.method_hypers().items()}

    def axes(self) -> dict[str, Any]:
        """The hyper-parameters of a checked setup that have a list of values."""
        return {name: value for name, value in self.method_numbers().items() if value.ndim}

    def first_setting(self) -> Self:
        """The same with the first value of each axis."""
        return self.with_numbers({name: axis[0] for name, axis in self.axes().items()})

    def with_numbers(self, numbers: Mapping[str, Any]) -> Self:
        """A copy in which the named hyper-parameters have other values."""
        hypers, copy = self.hypers(), jax.tree.map(lambda leaf: leaf, self)
        parts = dict(copy.parts())
        for name, value in numbers.items():
            path = hypers[name].path
            vars(parts[path[:-1]])[path[-1]] = value
        return copy

    def checked(self, *, axes: bool) -> Self:
        """The same with float arrays for the method's numbers. What is not traced is checked."""
        for _, part in self.parts():
            check_static_fields(part)
        numbers = {}
        for name, hyper in self.hypers().items():
            if hyper.owner != "env":
                numbers[name] = _as_floats(name, hyper, axes)
            elif not is_traced(hyper.value):
                _check_range(name, np.ravel(_on_host(name, hyper.value)), hyper.domain)
        setup = self.with_numbers(numbers)
        for _, part in setup.parts():
            if not is_traced(part):
                with asking_users_code():
                    part.check()
        return setup


def _with_nested(path: Path, part: Component) -> Iterator[tuple[Path, Component]]:
    yield path, part
    for field in fields(part):
        value = getattr(part, field.name)
        if "leaf" in field.metadata and isinstance(value, Component):
            yield from _with_nested((*path, field.name), value)


def check_static_fields(component: Component) -> None:
    for field in fields(component):
        if "leaf" not in field.metadata:
            try:
                hash(getattr(component, field.name))
            except TypeError:
                raise Refusal(
                    f"{field.name} of {type(component).__name__} cannot hold a list or an array: "
                    "only a field declared by hyper() can be swept, and data() declares arrays"
                ) from None


def _as_floats(name: str, hyper: Hyper, axes: bool) -> Any:
    traced = is_traced(hyper.value)
    value = jnp.asarray(hyper.value, float) if traced else _on_host(name, hyper.value)
    if value.ndim > 1:
        raise Refusal(f"{name} must be a number or a flat list, got shape {value.shape}")
    if value.ndim and not axes:
        raise Refusal(f"{name} must be one number here: sweep and train_grid take lists")
    if not value.size:
        raise Refusal(f"{name} is an empty list: give at least one value")
    if not traced:
        _check_range(name, np.ravel(value), hyper.domain)
    if not traced and value.ndim:
        distinct, counts = np.unique(value.astype(float_type()), return_counts=True)
        if counts.max() > 1:
            raise Refusal(f"{name} repeats the value {distinct[counts > 1][0]:g}")
    return value


def _on_host(name: str, value: Any) -> np.ndarray:
    entries = value if isinstance(value, list | tuple) else [value]
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "iuf" or any(isinstance(entry, bool) for entry in entries):
        raise Refusal(f"{name} must be a number or a list of numbers, got {value!r}")
    # By way of decimals, the float32 nearest to 0.04 gets the label 0.04.
    return (array.astype(str) if array.dtype == np.float32 else array).astype(np.float64)


def _check_range(name: str, values: np.ndarray, domain: Domain) -> None:
    outside = values[~domain.contains(values)]
    if outside.size:
        raise Refusal(f"{name} must be {domain}, got {outside[0]:g}")
    limits, sizes = np.finfo(float_type()), np.abs(values)
    extreme = values[(sizes > limits.max) | (sizes < limits.tiny) & (sizes > 0)]
    if extreme.size:
        raise Refusal(f"{name} = {extreme[0]:g} does not fit in {limits.dtype}")
