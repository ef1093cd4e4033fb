"""A hash of what a traced function computes, which is the same in every process."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from jax.extend.backend import register_backend_cache

from jaxvdbe.core.hashing import hash_of_arrays, hash_of_text
from jaxvdbe.core.reach import reach_from

CALLS_BACK = "+python"
"""In the hash of a trace with callbacks, this stands before the hash of their Python."""


def hash_of_trace(traced: Any, label: str) -> str:
    """Of the result of `jax.jit(function).trace(...)`, together with a label."""
    constants = hash_of_arrays(list(_constants(traced.jaxpr)))
    program = _hash_of_lowering(_Trace(str(traced.jaxpr), constants, traced))
    whole, callbacks = hash_of_text(label + program + constants), list(_callbacks(traced.jaxpr))
    return whole + CALLS_BACK + hash_of_text(repr(callbacks)) if callbacks else whole


@dataclass(frozen=True)
class _Trace:
    printed: str
    constants: str
    traced: Any = field(compare=False)


@functools.lru_cache(16)
def _hash_of_lowering(trace: _Trace) -> str:
    """A printed jaxpr can hold addresses, and so differ between processes. Its lowering cannot.

    JAX keeps thousands of lowerings, so a trace that has just been seen is not lowered again.
    """
    return hash_of_text(trace.traced.lower(lowering_platforms=("cpu",)).as_text())


register_backend_cache(_hash_of_lowering, "fingerprints")  # It holds the user's constants.


def _nested(jaxpr: Any) -> Iterator[Any]:
    """A jaxpr, and those inside it at any depth."""
    yield jaxpr
    for equation in jaxpr.eqns:
        for parameter in equation.params.values():
            for inner in parameter if isinstance(parameter, tuple) else [parameter]:
                if hasattr(inner, "eqns"):
                    yield from _nested(inner)


def _constants(jaxpr: Any) -> Iterator[Any]:
    """The text of a program leaves the large ones out."""
    for inner in _nested(jaxpr):
        yield from getattr(inner, "consts", ())
        yield from (x.val for equation in inner.eqns for x in equation.invars if hasattr(x, "val"))


def _callbacks(jaxpr: Any) -> Iterator[str]:
    """What each call into Python does, which the text of a program does not say."""
    for equation in (equation for inner in _nested(jaxpr) for equation in inner.eqns):
        if equation.primitive.name == "debug_print":
            yield equation.params["fmt"]
        elif "callback" in equation.params:
            # One that only reports may well fill a list, which is no change of the code.
            reach = reach_from([equation.params["callback"]])
            yield reach.digest if equation.primitive.name == "pure_callback" else reach.instructions
