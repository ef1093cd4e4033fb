"""Trying a printed kernel against XLA before its first use."""

import concurrent.futures
import functools
import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxvdbe.core.noise import sweep_words
from jaxvdbe.core.results import Backend
from jaxvdbe.core.settings import (
    Precision,
    current_precision,
    float_type,
    in_precision,
    is_key,
    is_traced,
    usual_settings,
)
from jaxvdbe.core.setup import Setup
from jaxvdbe.core.structure import structure_of
from jaxvdbe.engine.cuda import cards
from jaxvdbe.engine.cuda import turns as cuda
from jaxvdbe.engine.cuda.code import Unprintable
from jaxvdbe.engine.runs import Runs
from jaxvdbe.engine.tiles import FOREVER, default_device, run_shapes, size_in_bytes
from jaxvdbe.engine.tracing import graph_of
from jaxvdbe.engine.xla import turns as xla
from jaxvdbe.training.program import Program

_TRIAL_LANES, _TRIAL_BLOCKS, _TRIAL_BYTES = 64, 2, 2**26
_verdicts: dict[Any, Backend] = {}
_verdicts_lock = threading.Lock()


def verdict(card: cards.Card, program: Program, setup: Setup) -> Backend:
    """The back end that may do these runs on this card. Each kernel is tried once."""
    key = card, program, structure_of(setup), float_type()
    with _verdicts_lock:
        if key not in _verdicts and _may_never_end(program, setup):
            return Backend("xla", "a loop of unknown length cannot be tried on traced data")
        if key not in _verdicts:
            # A thread of its own is outside any `jit` that the caller is tracing.
            pool = concurrent.futures.ThreadPoolExecutor(1)
            settings = default_device(), current_precision()
            trial = pool.submit(_find_fault, card, program, setup, *settings)
            pool.shutdown(wait=False)  # So Ctrl-C does not wait for a compiler.
            fault = trial.result()
            passed = Backend("cuda", f"its kernel for {card.architecture} agreed with XLA")
            _verdicts[key] = Backend("xla", fault) if fault else passed
        return _verdicts[key]


def _may_never_end(program: Program, setup: Setup) -> bool:
    """Whether a user's `while_loop` would meet the made-up numbers that stand for traced ones."""
    data = setup.with_numbers(dict.fromkeys(setup.hypers(), 0.0))
    if not (setup.code and is_traced(data)):
        return False
    turn, _ = graph_of(program.turn, setup, run_shapes(program, setup).carry)
    return any(op.name == "while" and not op.counted for op in turn.all_ops())


def _find_fault(
    card: cards.Card, program: Program, setup: Setup, device: Any, precision: Precision
) -> str | None:
    """Take a few turns of a few runs both ways, and say what keeps the kernel from being used."""
    with usual_settings(), in_precision(precision), jax.default_device(device):
        setup = _without_tracers(setup)
        shapes = run_shapes(program, setup)
        count = np.clip(_TRIAL_BYTES // size_in_bytes(shapes.carry), 1, _TRIAL_LANES)
        lanes = Runs(setup, {}, sweep_words(np.arange(count, dtype=np.uint32)))
        try:
            cuda.kernel_for(program, setup)
        except Unprintable as error:
            return f"{error} cannot be printed as CUDA"
        except Exception as error:  # XLA may well run what a rule of the printer trips over.
            return f"its turn cannot be printed as CUDA: {error!r}"
        try:
            found = jax.block_until_ready(_few_turns(program, card, lanes))
        except ImportError:
            return "cuda-core is missing: install jaxvdbe with the extra cuda13 or cuda12"
        except Exception as error:  # The compiler and the driver have errors of many kinds.
            return f"its kernel failed to compile or to launch: {str(error).strip()[:300]}"
        wanted = _few_turns(program, None, lanes)
        finished = ~np.asarray(jax.vmap(program.running)(wanted))
        matters = xla.read_at_the_end(program, structure_of((setup, shapes.carry)))
        leaves = zip(*map(jax.tree.leaves, (found, wanted, matters)), strict=True)
        same = np.all([_agrees(a, b) | (finished & (not kept)) for a, b, kept in leaves], axis=0)
    # The last bit of an exponential can differ, and may now and then pick another action.
    if same.mean() < 15 / 16:
        return f"its kernel disagreed with XLA in {(~same).sum()} of {count} trial runs"
    return None


@functools.partial(jax.jit, static_argnums=(0, 1))
def _few_turns(program: Program, card: cards.Card | None, lanes: Runs) -> Any:
    carry, busy = lanes.map(program.begin, lanes.words), jnp.ones(lanes.size, bool)
    blocks = jnp.int32(_TRIAL_BLOCKS)
    if card is None:
        return xla.advance(program, lanes, carry, busy, blocks, jnp.int32(FOREVER))[0]
    return cuda.advance(card, program, lanes, carry, busy, blocks)[0]


def _agrees(found: Array, wanted: Array) -> np.ndarray:
    """For each lane, whether whole numbers are equal and floats are close."""
    if is_key(found):
        found, wanted = jax.random.key_data(found), jax.random.key_data(wanted)
    a, b = (np.asarray(x).reshape(len(x), -1) for x in (found, wanted))
    if a.dtype.kind != "f":
        return (a == b).all(1)
    scale = np.abs(b, where=np.isfinite(b), out=np.zeros_like(b)).max(initial=1)
    return np.isclose(a, b, rtol=1e-3, atol=1e-4 * scale, equal_nan=True).all(1)


def _without_tracers(setup: Setup) -> Setup:
    """With a value inside its domain for each traced number, and made-up ones for traced data."""
    rng = np.random.default_rng(0)

    def made_up(leaf: Any) -> Any:
        if not is_traced(leaf):
            return leaf
        if is_key(leaf):
            return jax.random.split(jax.random.key(0), leaf.shape)
        return (rng.random(leaf.shape) * (1 if leaf.dtype.kind == "f" else 2)).astype(leaf.dtype)

    traced = {name: hyper for name, hyper in setup.hypers().items() if is_traced(hyper.value)}
    inside = {
        name: hyper.domain.from_free(jnp.zeros(hyper.value.shape)).astype(hyper.value.dtype)
        for name, hyper in traced.items()
    }
    return jax.tree.map(made_up, setup.with_numbers(inside))
