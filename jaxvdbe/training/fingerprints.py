"""The fingerprint of what a user's code computes now.

It is a static field of the setup. So an edit gives the setup another structure, under which no
compiled program, kernel or check is found, and a store sees another sweep.
"""

import functools
import gc
import uuid
from typing import Any

import jax
import numpy as np

from jaxvdbe.core.component import is_built_in
from jaxvdbe.core.errors import Refusal
from jaxvdbe.core.noise import Words
from jaxvdbe.core.reach import reach_of
from jaxvdbe.core.settings import float_type
from jaxvdbe.core.setup import Setup
from jaxvdbe.core.structure import Structure, structure_of
from jaxvdbe.core.traces import hash_of_trace
from jaxvdbe.training import contracts
from jaxvdbe.training.agent import view_of
from jaxvdbe.training.turns import before_first_turn, turn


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
    return _hash_of_turn(structure_of(setup.replace(code=code)), float_type())


def to_differentiate(setup: Setup) -> Setup:
    """A trace does not show `stop_gradient` or a rule for a derivative, but the Python does."""
    if not setup.code:
        return setup
    return setup.replace(code=setup.code + reach_of(setup).digest)


def _forget_old_copies(arrays: list[np.ndarray]) -> None:
    """JAX keeps its 32-bit copy of a NumPy array while a trace uses it, whatever the array does."""

    def has_old_copy(array: np.ndarray) -> bool:
        if array.dtype not in (np.float64, np.int64, np.uint64):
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


def _hash_of_turn(structure: Structure, precision: np.dtype) -> str:
    setup, word = structure.shapes(), jax.ShapeDtypeStruct((), np.uint32)
    try:
        # A new function each time, which JAX has no trace of. Unused arguments keep their places.
        function = jax.jit(lambda *arguments: _use_every_method(*arguments), keep_unused=True)
        traced = function.trace(setup, (word, word))
    except Exception:
        _blame_a_method(setup)
        raise
    places = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(setup)]
    classes = [(type(part).__name__, is_built_in(type(part))) for _, part in setup.parts()]
    return hash_of_trace(traced, f"{classes} {places}")


_remembered = functools.lru_cache(256)(_hash_of_turn)


def _use_every_method(setup: Setup, words: Words) -> Any:
    start = before_first_turn(setup, words)
    with setup.tracing():
        state, report = turn(setup, start)
        view = view_of(setup, state.values, state.observation, state.episode)
        logs = setup.strategy.log_probabilities(state.memory, view)
    return jax.tree.leaves((start, state, report, logs))


def _blame_a_method(setup: Setup) -> None:
    """Raise a ContractError if the environment or the strategy is what cannot be traced."""
    env = setup.env
    with setup.tracing():
        contracts.check_environment_types(env)
        contracts.check_strategy_types(setup.strategy, env.states, env.actions)
