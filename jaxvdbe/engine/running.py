"""`run`: all the runs of a program, inside one compiled call."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxvdbe.core.results import Backend
from jaxvdbe.engine import queue, tiles
from jaxvdbe.engine.backends import advance, scratch_bytes
from jaxvdbe.engine.runs import Runs
from jaxvdbe.engine.xla import turns as xla
from jaxvdbe.engine.xla.compiling import compiler_options, tuned_jit
from jaxvdbe.training.program import Program

_SAMPLED = (
    "a sampled run has no useful derivative: use jaxvdbe.mean_return for the gradient of the "
    "expected return, or jaxvdbe.log_likelihood for that of recorded behaviour"
)


def run(program: Program, runs: Runs, backend: Backend) -> Any:
    """`run_plainly` for each of the runs, shaped [run, ...]."""
    runs = jax.tree.map(jnp.asarray, runs)
    setup = runs.first_setup()
    if runs.size == 1 and backend.name == "xla":
        start = program.begin(setup, runs.take(0).words)
        results = xla.finish(program, setup, xla.to_the_end(program, setup, start))
        return jax.tree.map(lambda x: x[None], results)
    shapes, device = tiles.run_shapes(program, setup), tiles.default_device()
    if device.platform == "cpu" and backend.name == "xla":
        lanes = tiles.cpu_lanes(runs.size, shapes)
    else:
        scratch = scratch_bytes(program, setup, backend)
        lanes = tiles.accelerator_lanes(shapes, scratch, tiles.memory_of(device))
        if runs.size <= lanes:
            start, busy = runs.map(program.begin, runs.words), jnp.ones(runs.size, bool)
            return queue.finish(program, runs, advance(program, backend, runs, start, busy)[0])
    empty = queue.empty_queue(shapes, lanes, runs.size)
    return queue.work(program, backend, empty, runs, runs.size)[0].results


def no_derivative(
    function: Callable[..., Any], static: tuple[int, ...] = (), reason: str = _SAMPLED
) -> Any:
    """Sampled actions do not move with a parameter, so JAX's derivative would be a wrong 0."""
    guarded = jax.custom_jvp(function, nondiff_argnums=static)

    @guarded.defjvp
    def _(*arguments: Any) -> Any:
        raise TypeError(reason)

    return guarded


def compiled(function: Callable[..., Any], reason: str = _SAMPLED) -> Callable[..., Any]:
    """`jax.jit` for a function that calls `run`. Its first two arguments are static."""
    return tuned_jit(no_derivative(function, (0, 1), reason), static_argnums=(0, 1))


def compile_alone(lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    """For a program that is never part of a larger one, and so can always have its own options."""
    return lowered.compile(compiler_options())
