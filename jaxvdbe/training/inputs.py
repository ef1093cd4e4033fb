"""Checks of what every entry point is given."""

from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxvdbe.core.checks import whole_number
from jaxvdbe.core.component import fields
from jaxvdbe.core.errors import Refusal, asking_users_code
from jaxvdbe.core.settings import is_traced
from jaxvdbe.core.setup import Setup, check_static_fields
from jaxvdbe.envs.base import Environment, check_size
from jaxvdbe.learners import Learner
from jaxvdbe.strategies import Strategy
from jaxvdbe.training.fingerprints import with_fingerprint

MAX_SEED = 2**32 - 1
MAX_SEEDS = 10_000_000


def checked_setup(env: Environment, learner: Learner, strategy: Strategy, *, axes: bool) -> Setup:
    """The three with float arrays for the method's numbers, or a ValueError naming the field."""
    check_environment_fields(env)
    _check_kind("learner", learner, Learner)
    _check_kind("strategy", strategy, Strategy)
    setup = Setup(env, learner, strategy).checked(axes=axes)
    with asking_users_code():
        setup.learner.check_task(env)
    return with_fingerprint(setup)


def check_environment_fields(env: Environment) -> None:
    _check_kind("env", env, Environment)
    for name in ("states", "actions", "max_steps"):
        if not isinstance(getattr(env, name, None), int | np.integer):
            raise Refusal(f"{type(env).__name__} must have an int `{name}`")
    check_size(env.states, env.actions, env.max_steps)
    for field in fields(env):
        if isinstance(getattr(env, field.name), list) and set(field.metadata) != {"leaf"}:
            raise Refusal(
                f"{field.name} of {type(env).__name__} cannot be a list: a task's numbers are no "
                "axes, so sweep each task by itself. An array is declared by data()"
            )
    check_static_fields(env)


def _check_kind(name: str, value: Any, kind: type) -> None:
    if not isinstance(value, kind):
        hint = f": call it, as in {value.__name__}()" if hasattr(value, "__name__") else ""
        hint = ": study takes several" if isinstance(value, list | tuple | dict) else hint
        raise Refusal(f"{name} must be an instance of {kind.__name__}, got {value!r}{hint}")


def seed_numbers(seeds: Any) -> np.ndarray:
    """The uint32 numbers of the seeds, from a count or from the numbers themselves."""
    if not isinstance(seeds, Iterable) or getattr(seeds, "ndim", 1) == 0 or isinstance(seeds, str):
        return np.arange(whole_number("seeds", seeds, most=MAX_SEEDS), dtype=np.uint32)
    if not 1 <= len(seeds) <= MAX_SEEDS:  # type: ignore[arg-type]
        raise Refusal(f"seeds must hold from 1 to {MAX_SEEDS:,} numbers")
    numbers = np.asarray(seeds)
    if numbers.dtype.kind not in "iu" or numbers.ndim > 1:
        numbers = np.array([whole_number("seeds", s, least=0, most=MAX_SEED) for s in seeds])
    for extreme in numbers.min(), numbers.max():
        whole_number("seeds", extreme, least=0, most=MAX_SEED)
    distinct, counts = np.unique(numbers, return_counts=True)
    if counts.max() > 1:
        raise Refusal(f"seeds repeats the number {distinct[counts > 1][0]}")
    return numbers.astype(np.uint32)


def traceable_seeds(seeds: Any) -> Any:
    """`seed_numbers`, for a function that may be traced."""
    if not is_traced(seeds):
        return seed_numbers(seeds)
    if jnp.ndim(seeds := jnp.asarray(seeds)) != 1:
        raise Refusal("a count of seeds sets a shape: make it a static argument of jax.jit")
    return seeds
