"""What XLA's CPU compiler is told. Other devices get its defaults."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.experimental import xla_metadata

Function = TypeVar("Function", bound=Callable[..., Any])


def fuses_loops() -> bool:
    """Whether a whole loop can become one kernel. Otherwise each operation is dispatched."""
    return jax.default_backend() == "cpu" and jax.__version_info__ >= (0, 12)


def as_one_kernel(loop: Function) -> Function:
    """Ask for one kernel even where XLA's estimate finds the loop's tables too large for that."""
    if not fuses_loops():
        return loop
    return xla_metadata.xla_metadata_call(loop, xla_cpu_small_call="true", inlineable="false")


def compiler_options() -> dict[str, Any]:
    """Options for a program that is compiled on its own, and keeps one core busy."""
    if jax.default_backend() != "cpu":
        return {}
    # Splitting a short vector over threads costs more than it saves.
    passes = "cpu-parallel-task-assigner"
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if fuses_loops():  # A schedule with concurrent operations cannot be one kernel.
        options["xla_cpu_scheduler_type"] = "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
    elif jax.__version_info__ < (0, 11):  # It would drop the barriers before fusing.
        passes += ",cse_barrier_expander"
    options["xla_disable_hlo_passes"] = passes
    if _are_accepted(*options.items()):
        return options
    return {name: value for name, value in options.items() if _are_accepted((name, value))}


@functools.cache
def _are_accepted(*options: tuple[str, Any]) -> bool:
    """XLA raises on an option that it does not know, and a later JAX may drop any of them."""
    try:
        jax.jit(lambda: None).lower().compile(dict(options))
    except jax.errors.JaxRuntimeError:
        return False
    return True


def tuned_jit(function: Function, **settings: Any) -> Callable[..., Any]:
    """`jax.jit` for a function that users may also call inside their own `jit`.

    JAX before 0.12 refuses compiler options there. The back end is not started before the call.
    """
    plain = jax.jit(function, **settings)
    tuned: list[Any] = []

    def call(*arguments: Any) -> Any:
        if not fuses_loops():
            return plain(*arguments)
        if not tuned:
            tuned.append(jax.jit(function, compiler_options=compiler_options(), **settings))
        return tuned[0](*arguments)

    return call
