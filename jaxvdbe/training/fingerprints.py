"""The fingerprint of what a user's code computes now.

It is a static field of the setup. So an edit gives the setup another structure, under which no
compiled program, kernel or check is found, and a store sees another sweep.
"""

import functools
import gc
import uuid
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxvdbe.core.component import is_built_in
from jaxvdbe.core.errors import Refusal
from jaxvdbe.core.hashing import hash_of_arrays
from jaxvdbe.core.noise import Words
from jaxvdbe.core.reach import reach_from, reach_of
from jaxvdbe.core.settings import float_type
from jaxvdbe.core.setup import Setup
from jaxvdbe.core.structure import Structure, structure_of
from jaxvdbe.training import contracts
from jaxvdbe.training.agent import view_of
from jaxvdbe.training.turns import before_first_turn, turn

CALLS_BACK = "+python"
"""In the fingerprint of a turn with callbacks, this stands before the hash of their Python."""


def with_fingerprint(setup: Setup) -> Setup:
    """A setup of built-in parts needs none, and is returned as it is."""
    return setup.replace(code=fingerprint(setup)) if setup.has_users_code() else setup


def fingerprint(setup: Setup) -> str:
    """A hash of the traced turn. It is the same in every process with the same JAX.

    The trace is left out when nothing that the code can reach has changed since the last one.
    """
    setup = setup.first_setting().replace(code=None)
    reach = reach_of(setup)
    if reach.has_tracers:
        return uuid.uuid4().hex
    _forget_old_copies(reach.arrays)
    # Under a new code, JAX also traces the user's own `jit` functions and loop bodies again.
    if reach.is_complete:
        return _remembered(structure_of(setup.replace(code=reach.digest)), float_type())
    code = uuid.uuid4().hex if reach.keeps_traces else reach.digest
    return _hash_of_trace(structure_of(setup.replace(code=code)), float_type())


def to_differentiate(setup: Setup) -> Setup:
    """A trace does not show `stop_gradient` or a rule for a derivative, but the Python does."""
    if not setup.code:
        return setup
    return setup.replace(code=setup.code + reach_of(setup).digest)


def _forget_old_copies(arrays: list[np.ndarray]) -> None:
    """JAX keeps its 32-bit copy of a NumPy array while a trace uses it, whatever the array does."""

    def has_old_copy(array: np.ndarray) -> bool:
        if (
            array.dtype.kind not in "iuf"
            or jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype
        ):
            return False
        with jax.ensure_compile_time_eval(), np.errstate(all="ignore"):
            copy = np.asarray(jax.device_put(array))
            return not np.array_equal(copy, array.astype(copy.dtype), equal_nan=True)

    if any(map(has_old_copy, arrays)):
        jax.clear_caches()
        gc.collect()
        if any(map(has_old_copy, arrays)):
            raise Refusal(
                "your class reads a NumPy array that was changed in place, and JAX still holds "
                "its old values: give it a new one, as by table = table.copy()"
            )


def _hash_of_trace(structure: Structure, precision: np.dtype) -> str:
    setup, word = structure.shapes(), jax.ShapeDtypeStruct((), np.uint32)
    try:
        # A new function each time, which JAX has no trace of. Unused arguments keep their places.
        function = jax.jit(lambda *arguments: _use_every_method(*arguments), keep_unused=True)
        traced = function.trace(setup, (word, word))
    except Exception:
        _blame_a_method(setup)
        raise
    program = traced.lower(lowering_platforms=("cpu",)).as_text()
    places = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(setup)]
    classes = [(type(part).__name__, is_built_in(type(part))) for _, part in setup.parts()]
    text = np.frombuffer(f"{classes} {places} {program}".encode(), np.uint8)
    of_trace = hash_of_arrays([text, *_constants(traced.jaxpr)])
    callbacks = list(_callbacks(traced.jaxpr))
    return of_trace + CALLS_BACK + hash_of_arrays(callbacks) if callbacks else of_trace


_remembered = functools.lru_cache(256)(_hash_of_trace)


def _use_every_method(setup: Setup, words: Words) -> Any:
    start = before_first_turn(setup, words)
    with setup.tracing():
        state, report = turn(setup, start)
        view = view_of(setup, state.values, state.observation, state.episode)
        return start, state, report, setup.strategy.log_probabilities(state.memory, view)


def _blame_a_method(setup: Setup) -> None:
    """Raise a ContractError if the environment or the strategy is what cannot be traced."""
    env = setup.env
    with setup.tracing():
        contracts.check_environment_types(env)
        contracts.check_strategy_types(setup.strategy, env.states, env.actions)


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
