"""Optimising hyper-parameters by paired gradients and optax."""

import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxvdbe.core.checks import whole_number
from jaxvdbe.core.domains import Domain
from jaxvdbe.core.noise import seed_words
from jaxvdbe.core.optimizers import check_optimizer
from jaxvdbe.core.progress import progress_bar
from jaxvdbe.core.results import Backend, SaysBackend
from jaxvdbe.core.settings import float_type, usual_settings
from jaxvdbe.core.setup import Setup
from jaxvdbe.engine.backends import choose_backend
from jaxvdbe.engine.running import compiled, run
from jaxvdbe.envs.base import Environment
from jaxvdbe.gradients import paired
from jaxvdbe.gradients.api import parameter_names
from jaxvdbe.learners import Learner
from jaxvdbe.strategies import Strategy
from jaxvdbe.training.budgets import Episodes
from jaxvdbe.training.inputs import MAX_SEED, MAX_SEEDS, checked_setup
from jaxvdbe.training.stalls import check_stall

FIRST_STEP, LAST_STEP = 4.0, 0.3
"""The width of the differences shrinks between these. Wide ones see across plateaus."""

_FIRST_RATE = 0.4
_NARROWING = 0.5  # The share of the iterations in which the width shrinks.
_ITERATIONS = 40
_FIRST_SEED = np.uint32(2**31)  # Far from the seeds of sweeps, whose key is the first one here.
_INSIDE = 0.01


class _TunedFields(NamedTuple):
    learner: Any
    strategy: Any
    path: dict[str, np.ndarray]  # each parameter's values, from the start to the result
    score: float  # the mean episode return of the result, on seeds that the search did not use
    score_se: float
    runs: int  # used in all, those of the score included


class Tuned(SaysBackend, _TunedFields):
    """The tuned learner and strategy, and how they were found."""


@usual_settings()
def tune(
    env: Environment,
    learner: Learner,
    strategy: Strategy,
    *,
    over: str | Iterable[str],
    episodes: int,
    runs: int = 640,
    seed: int = 0,
    optimizer: optax.GradientTransformation | None = None,
    progress: bool | None = None,
) -> Tuned:
    """Raise the expected mean episode return over the parameters `over`, from their given values.

    At most `runs` runs are used, of which about a tenth score the result. The optimiser works on
    log θ or logit θ, so that θ stays in range. By default it is Adam without momentum,
    with a rate that falls from 0.4 to 0.
    """
    setup = checked_setup(env, learner, strategy, axes=False)
    check_stall(setup, budget := Episodes.checked(env, episodes, bin=episodes))
    names = parameter_names(setup.method_hypers(), over)
    seed = whole_number("seed", seed, least=0, most=MAX_SEED)
    search = _Search.within(whole_number("runs", runs, least=8 * len(names), most=MAX_SEEDS), names)
    program = paired.Averaging.over(budget.count)
    search = search._replace(program=program, optimizer=_checked(optimizer, search.iterations))
    backend = choose_backend(program, setup)
    narrowing = np.minimum(np.linspace(0, 1 / _NARROWING, search.iterations), 1)
    steps = (FIRST_STEP * (LAST_STEP / FIRST_STEP) ** narrowing).tolist() + [0.0] * search.scoring
    hypers = setup.hypers()
    free = {name: _free_start(hypers[name].domain, hypers[name].value) for name in names}
    carry, history = (free, search.optimizer.init(free)), []
    with progress_bar("tuning", len(steps), show=progress) as advance:
        for count, step in enumerate(steps):
            key = np.array([seed, count], np.uint32)
            carry, report = _iterate(search, backend, setup, key, step, carry)
            history.append(jax.device_get(report))
            advance(1)
    points, returns = jax.tree.map(lambda *entries: np.array(entries, float), *history)
    path = {name: points[name][: search.iterations + 1] for name in names}
    found = setup.with_numbers({name: values[-1] for name, values in path.items()})
    numbers = found.checked(axes=False).method_numbers()
    final = found.with_numbers({name: float(value) for name, value in numbers.items()})
    scores = returns[search.iterations :].ravel()
    error = float(scores.std(ddof=1)) / math.sqrt(len(scores))
    tuned = Tuned(final.learner, final.strategy, path, float(scores.mean()), error, returns.size)
    return tuned.computed_by(backend)


class _Search(NamedTuple):
    """Every iteration has the same shape, those that only score included: it compiles once."""

    names: tuple[str, ...]
    seeds: int  # for each name in an iteration, with two runs each
    iterations: int
    scoring: int
    program: Any = None
    optimizer: Any = None

    @classmethod
    def within(cls, runs: int, names: tuple[str, ...]) -> "_Search":
        seeds = max(1, runs // (2 * len(names) * _ITERATIONS))
        batches = runs // (2 * len(names) * seeds)
        return cls(names, seeds, batches - max(1, batches // 10), max(1, batches // 10))


def _checked(optimizer: Any, iterations: int) -> optax.GradientTransformation:
    if optimizer is None:
        return _default_optimizer(iterations)
    check_optimizer(lambda: optimizer)
    return optimizer


@functools.cache
def _default_optimizer(iterations: int) -> optax.GradientTransformation:
    return optax.adam(optax.linear_schedule(_FIRST_RATE, 0, iterations), b1=0.0, b2=0.9)


def _free_start(domain: Domain, value: np.ndarray) -> np.ndarray:
    """A start on a bound moves a little inside, since the free variable is infinite there."""
    inward = _INSIDE if value == domain.low else -_INSIDE if value == domain.high else 0
    return np.asarray(domain.to_free(value + inward, np), float_type())


@compiled
def _iterate(
    search: _Search, backend: Backend, setup: Setup, key: Array, step: Array, carry: Any
) -> tuple[Any, tuple[dict[str, Array], Array]]:
    """One step of the optimiser, and the values and returns before it. `step` 0 only scores."""
    (free, state), names = carry, search.names
    domains = {name: setup.hypers()[name].domain for name in names}

    def value(name: str, u: Array) -> Array:
        return domains[name].from_free(u)

    values = {name: value(name, free[name]) for name in names}
    variants = [{n: value(n, free[n] + side * step)} for n in names for side in (-1, 1)]
    key = jax.random.wrap_key_data(key, impl="threefry2x32")
    seeds = _FIRST_SEED + jnp.arange(len(variants) * search.seeds, dtype=jnp.uint32)
    runs = paired.with_variants(
        setup.with_numbers(values), variants, seed_words(key, seeds[: search.seeds])
    )
    # The two sides of a difference share their seeds. Runs that only score have one each.
    own_words = zip(runs.words, seed_words(key, seeds), strict=True)
    first, second = (jnp.where(step > 0, shared, own) for shared, own in own_words)
    returns = run(search.program, runs._replace(words=(first, second)), backend)
    sides = returns.reshape(len(names), 2, -1)
    losses = {name: -_slope(pair, step) for name, pair in zip(names, sides, strict=True)}
    updates, new_state = search.optimizer.update(losses, state, free)
    moved = {name: domains[name].clip_free(free[name] + updates[name]) for name in names}
    carry = jax.tree.map(lambda new, old: jnp.where(step > 0, new, old), (moved, new_state), carry)
    return carry, (values, returns)


def _slope(both: Array, step: Array) -> Array:
    """dJ/du from returns [side, seed]. A diverged run counts as clearly the worst."""
    worst = jnp.nanmin(both) - jnp.nanmax(jnp.abs(both))
    low, high = jnp.where(jnp.isnan(both), jnp.nan_to_num(worst), both)
    return (high - low).mean() / (2 * step)
