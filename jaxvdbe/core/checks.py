"""Refusals that several layers share."""

import difflib
import numbers
import re
from collections.abc import Iterable
from typing import Any, cast, get_args

from jaxvdbe.core.errors import Refusal
from jaxvdbe.core.settings import Precision, current_precision, is_traced


def whole_number(name: str, value: Any, *, least: int = 1, most: int = 2**31 - 1) -> int:
    """`value` as an int, where `400.0` counts as one. Raises a ValueError that names the field."""
    value = _as_scalar(name, value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0:
        raise Refusal(f"{name} must be a whole number, got {value!r}")
    number = int(value)  # type: ignore[call-overload]
    if not least <= number <= most:
        raise Refusal(f"{name} must be from {least:,} to {most:,}, got {number:,}")
    return number


def finite_number(name: str, value: Any, *, least: float = -3e38, most: float = 3e38) -> float:
    """`value` as a float that float32 can hold. Raises a ValueError that names the field."""
    value = _as_scalar(name, value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise Refusal(f"{name} must be a number, got {value!r}")
    if not least <= float(value) <= most:
        raise Refusal(f"{name} must be from {least:g} to {most:g}, got {value}")
    return float(value)


def _as_scalar(name: str, value: Any) -> Any:
    check_not_traced(name, value)
    return value.item() if getattr(value, "shape", None) == () else value


def check_not_traced(name: str, value: Any) -> None:
    """Under `jax.grad` a tracer would give up its number, and the derivative would be a wrong 0."""
    if is_traced(value):
        raise TypeError(
            f"{name} must be a plain number here, which jax.grad, jit and vmap cannot trace: "
            "for a derivative by it, take the difference between two values"
        )


def flag(name: str, value: Any) -> bool:
    """`value` if it is true or false. The text "false" would count as true, so it is refused."""
    if value not in (True, False):
        raise Refusal(f"{name} must be true or false, got {value!r}")
    return bool(value)


def checked_precision(precision: Any) -> Precision:
    """From a name or a type of floats. None stands for JAX's own setting."""
    if precision is None:
        return current_precision()
    name = getattr(precision, "__name__", str(precision))
    return cast(Precision, choose(name, get_args(Precision), "precision"))


def choose(word: Any, known: Iterable[str], what: str) -> str:
    """The known name that `word` spells, whatever its case, hyphens, underscores and spaces.

    Otherwise a ValueError offers the nearest.
    """
    names = list(known)
    if word in names:
        return word
    spellings = {_bare(name): name for name in names}
    if _bare(word) in spellings:
        return spellings[_bare(word)]
    near = difflib.get_close_matches(_bare(word), spellings, n=1)
    hint = f"did you mean {spellings[near[0]]!r}? " if near else ""
    raise Refusal(f"unknown {what} {word!r}: {hint}Choose from: {', '.join(names) or 'none'}")


def _bare(word: Any) -> str:
    return re.sub(r"[\s_-]", "", str(word)).casefold()
