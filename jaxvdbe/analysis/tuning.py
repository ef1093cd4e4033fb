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

from jaxvdbe.analysis import paired
from jaxvdbe.analysis.gradients import parameter_names
from jaxvdbe.domains import Domain
from jaxvdbe.envs.base import Environment
from jaxvdbe.errors import whole_number
from jaxvdbe.hypers import float_type
from jaxvdbe.lanes import tuned_jit
from jaxvdbe.learners import Learner
from jaxvdbe.progress import progress_bar
from jaxvdbe.strategies import Strategy
from jaxvdbe.training.agent import Agent
from jaxvdbe.training.inputs import MAX_SEED, MAX_SEEDS, checked_agent, seed_words
from jaxvdbe.training.recording import Recording
from jaxvdbe.training.turns import select

FIRST_STEP, LAST_STEP = 4.0, 0.3
"""The width of the differences shrinks between these. Wide ones see across plateaus."""

_FIRST_RATE = 0.4
_NARROWING = 0.5  # The share of the iterations in which the width shrinks.
_ITERATIONS = 40
_FIRST_SEED = np.uint32(2**31)  # Far from the seeds of sweeps, whose key is the first one here.
_INSIDE = 0.01


class Tuned(NamedTuple):
    """The tuned learner and strategy, and how they were found."""

    learner: Any
    strategy: Any
    path: dict[str, np.ndarray]  # each parameter's values, from the start to the result
    score: float  # the mean episode return of the result, on seeds that the search did not use
    score_se: float
    runs: int  # used in all, those of the score included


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
    agent = checked_agent(env, learner, strategy, axes=False)
    episodes = Recording.checked(env, episodes, bin=episodes).episodes
    names = parameter_names(agent.hypers(), over)
    seed = whole_number("seed", seed, least=0, most=MAX_SEED)
    search = _Search.within(whole_number("runs", runs, least=8 * len(names), most=MAX_SEEDS), names)
    search = search._replace(episodes=episodes, optimizer=_checked(optimizer, search.iterations))
    narrowing = np.minimum(np.linspace(0, 1 / _NARROWING, search.iterations), 1)
    steps = (FIRST_STEP * (LAST_STEP / FIRST_STEP) ** narrowing).tolist() + [0.0] * search.scoring
    hypers = agent.hypers()
    free = {name: _free_start(hypers[name].domain, hypers[name].value) for name in names}
    carry, history = (free, search.optimizer.init(free)), []
    with progress_bar("tuning", len(steps), show=progress) as advance:
        for count, step in enumerate(steps):
            carry, report = _iterate(
                search, env, agent, np.array([seed, count], np.uint32), step, carry
            )
            history.append(jax.device_get(report))
            advance(1)
    points, returns = jax.tree.map(lambda *entries: np.array(entries, float), *history)
    path = {name: points[name][: search.iterations + 1] for name in names}
    final = agent.with_values({name: values[-1] for name, values in path.items()}).checked(
        axes=False
    )
    final = final.with_values({name: float(value) for name, value in final.values().items()})
    scores = returns[search.iterations :].ravel()
    error = float(scores.std(ddof=1)) / math.sqrt(len(scores))
    return Tuned(*final, path, float(scores.mean()), error, returns.size)


class _Search(NamedTuple):
    """Every iteration has the same shape, those that only score included: it compiles once."""

    names: tuple[str, ...]
    seeds: int  # for each name in an iteration, with two runs each
    iterations: int
    scoring: int
    episodes: int = 0
    optimizer: Any = None

    @classmethod
    def within(cls, runs: int, names: tuple[str, ...]) -> "_Search":
        seeds = max(1, runs // (2 * len(names) * _ITERATIONS))
        batches = runs // (2 * len(names) * seeds)
        return cls(names, seeds, batches - max(1, batches // 10), max(1, batches // 10))


def _checked(optimizer: Any, iterations: int) -> optax.GradientTransformation:
    if optimizer is not None and not hasattr(optimizer, "update"):
        raise ValueError("optimizer must be an optax optimiser, such as optax.adam(0.1)")
    return optimizer or _default_optimizer(iterations)


@functools.cache
def _default_optimizer(iterations: int) -> optax.GradientTransformation:
    return optax.adam(optax.linear_schedule(_FIRST_RATE, 0, iterations), b1=0.0, b2=0.9)


def _free_start(domain: Domain, value: np.ndarray) -> np.ndarray:
    """A start on a bound moves a little inside, since the free variable is infinite there."""
    inward = _INSIDE if value == domain.low else -_INSIDE if value == domain.high else 0
    return np.asarray(domain.to_free(value + inward, np), float_type())


@functools.partial(tuned_jit, static_argnums=0)
def _iterate(
    search: _Search, env: Environment, agent: Agent, key: Array, step: Array, carry: Any
) -> tuple[Any, tuple[dict[str, Array], Array]]:
    """One step of the optimiser, and the values and returns before it. `step` 0 only scores."""
    (free, state), names = carry, search.names
    domains = {name: agent.hypers()[name].domain for name in names}

    def value(name: str, u: Array) -> Array:
        return domains[name].from_free(u)

    values = {name: value(name, free[name]) for name in names}
    variants = [{n: value(n, free[n] + side * step)} for n in names for side in (-1, 1)]
    # Two sides share their seeds, and runs that only score do not.
    run = jnp.arange(len(variants) * search.seeds, dtype=jnp.uint32)
    seeds = jnp.where(step > 0, run % search.seeds, run)
    words = seed_words(jax.random.wrap_key_data(key, impl="threefry2x32"), seeds + _FIRST_SEED)
    returns = paired.mean_returns(words, env, agent.with_values(values), search.episodes, variants)
    sides = returns.reshape(len(names), 2, -1)
    losses = {name: -_slope(pair, step) for name, pair in zip(names, sides, strict=True)}
    updates, new_state = search.optimizer.update(losses, state, free)
    moved = {name: domains[name].clip_free(free[name] + updates[name]) for name in names}
    return select(step > 0, (moved, new_state), carry), (values, returns)


def _slope(both: Array, step: Array) -> Array:
    """dJ/du from returns [side, seed]. A diverged run counts as clearly the worst."""
    worst = jnp.nanmin(both) - jnp.nanmax(jnp.abs(both))
    low, high = jnp.where(jnp.isnan(both), jnp.nan_to_num(worst), both)
    return (high - low).mean() / (2 * step)
