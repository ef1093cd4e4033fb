"""The expected return J of a whole learning run, and its gradient."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxvdbe.analysis import paired, score
from jaxvdbe.envs.base import Environment
from jaxvdbe.errors import choose, finite_number
from jaxvdbe.hypers import is_traced
from jaxvdbe.lanes import tuned_jit
from jaxvdbe.learners import Learner
from jaxvdbe.strategies import Strategy
from jaxvdbe.training.agent import Agent
from jaxvdbe.training.api import no_derivative
from jaxvdbe.training.inputs import checked_agent, seed_words, traceable_seeds
from jaxvdbe.training.queue import Jobs, run_all
from jaxvdbe.training.recording import Recording


class Gradient(NamedTuple):
    """J and dJ/dθ by name, each with its standard error over seeds."""

    value: Array
    value_se: Array
    gradient: dict[str, Array]
    se: dict[str, Array]


class _Estimator(NamedTuple):
    method: str
    episodes: int


def mean_return(
    key: Array,
    env: Environment,
    learner: Learner,
    strategy: Strategy,
    *,
    episodes: int,
    seeds: Any,
    method: str = "paired",
    step: float = 0.3,
) -> Array:
    """The mean episode return over `seeds` runs, which `jax.grad` differentiates correctly.

    The value is the mean of `train_grid(key, ...).returns`, and NaN if a run diverges. Its
    derivative by a hyper-parameter is an estimate of dJ/dθ:

    - "paired": central differences of `step` in log θ or logit θ, with common seeds. It serves
      every parameter, and has a bias of the order of `step`².
    - "score": the score function. It is unbiased and noisier, and refuses a parameter that can
      move an argmax or that lies on a bound.
    """
    estimator, agent, seeds, step = _checked(env, learner, strategy, episodes, seeds, method, step)
    return _mean_return(estimator, agent.values(), (key, env, _blank(agent), seeds, step))


def gradient(
    key: Array,
    env: Environment,
    learner: Learner,
    strategy: Strategy,
    *,
    over: str | Iterable[str],
    episodes: int,
    seeds: Any,
    method: str = "paired",
    step: float = 0.3,
) -> Gradient:
    """`mean_return` and its derivatives by the hyper-parameters `over`, with standard errors."""
    estimator, agent, seeds, step = _checked(env, learner, strategy, episodes, seeds, method, step)
    names = parameter_names(agent.hypers(), over)
    values, slopes = _estimate(estimator, names, key, env, agent, seeds, step)
    mean, error = jax.tree.map(jnp.mean, slopes), jax.tree.map(standard_error, slopes)
    return Gradient(values.mean(), standard_error(values), mean, error)


def parameter_names(known: Iterable[str], over: str | Iterable[str]) -> tuple[str, ...]:
    """The distinct hyper-parameters that `over` names."""
    listed = list(over) if isinstance(over, Iterable) and not isinstance(over, str) else [over]
    if not listed:
        raise ValueError("over must name at least one parameter")
    return tuple({choose(name, dict.fromkeys(known), "parameter"): None for name in listed})


def standard_error(samples: Array) -> Array:
    return samples.std(ddof=1) / len(samples) ** 0.5


def _checked(
    env: Environment, learner: Any, strategy: Any, episodes: int, seeds: Any, method: str, step: Any
) -> tuple[_Estimator, Agent, Any, Any]:
    agent = checked_agent(env, learner, strategy, axes=False)
    episodes = Recording.checked(env, episodes, bin=episodes).episodes
    estimator = _Estimator(choose(method, ("paired", "score"), "method"), episodes)
    step = step if is_traced(step) else finite_number("step", step, least=1e-4, most=10)
    return estimator, agent, traceable_seeds(seeds), step


def _blank(agent: Agent) -> Agent:
    return agent.with_values(dict.fromkeys(agent.values(), 0.0))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _mean_return(estimator: _Estimator, values: dict[str, Array], fixed: Any) -> Array:
    key, env, agent, seeds, _ = fixed
    return _returns(estimator.episodes, key, env, agent.with_values(values), seeds).mean()


@functools.partial(_mean_return.defjvp, symbolic_zeros=True)
def _mean_return_jvp(estimator: _Estimator, primals: Any, tangents: Any) -> tuple[Array, Any]:
    (values, (key, env, agent, seeds, step)), (moves, fixed_moves) = primals, tangents
    if not all(isinstance(move, SymbolicZero) for move in jax.tree.leaves(fixed_moves)):
        raise TypeError(
            "mean_return has derivatives by hyper-parameters only, not by a task's tables"
        )
    names = tuple(name for name, move in moves.items() if not isinstance(move, SymbolicZero))
    returns, slopes = _estimate(estimator, names, key, env, agent.with_values(values), seeds, step)
    return returns.mean(), sum(slopes[name].mean() * moves[name] for name in names)


def _estimate(
    estimator: _Estimator,
    names: tuple[str, ...],
    key: Array,
    env: Environment,
    agent: Agent,
    seeds: Any,
    step: Any,
) -> tuple[Array, dict[str, Array]]:
    """Each seed's mean return, and its estimate of each derivative."""
    (method, episodes), arguments = estimator, (key, env, agent, seeds)
    if method == "score":
        _check_score(agent, names, len(seeds))
        loop = score.Scoring(episodes, -(-episodes // score.MAX_BINS), names)
        return _returns_and_scores(loop, *arguments)
    # Two calls, so that jit can drop the first where only the gradient is wanted.
    return _returns(episodes, *arguments), _paired_slopes((episodes, names), *arguments, step)


def _check_score(agent: Agent, names: tuple[str, ...], seeds: int) -> None:
    if seeds < 2:
        raise ValueError("seeds must be 2 or more for the score: each is the others' baseline")
    for name in names:
        hyper, advice = agent.hypers()[name], 'so its score is biased: use method="paired"'
        if not (hyper.owner and hyper.smooth) or agent.learner.uses_probabilities:
            under = " with ".join(type(part).__name__ for part in agent)
            raise ValueError(f"{name} can move an argmax under {under}, {advice}")
        if not is_traced(hyper.value) and hyper.domain.at_bound(hyper.value):
            raise ValueError(f"{name} is on a bound, where actions can be impossible, {advice}")


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    guarded = no_derivative(function, (0,), "mean_return has first derivatives only")
    return tuned_jit(guarded, static_argnums=0)


@_compiled
def _returns(episodes: int, key: Array, env: Environment, agent: Agent, seeds: Array) -> Array:
    return paired.mean_returns(seed_words(key, seeds), env, agent, episodes, [{}])[0]


@_compiled
def _paired_slopes(
    fixed: tuple[int, tuple[str, ...]],
    key: Array,
    env: Environment,
    agent: Agent,
    seeds: Array,
    step: Array,
) -> dict[str, Array]:
    return paired.by_seed(seed_words(key, seeds), env, agent, *fixed, step)


@_compiled
def _returns_and_scores(
    loop: score.Scoring, key: Array, env: Environment, agent: Agent, seeds: Array
) -> tuple[Array, dict[str, Array]]:
    shares, scores = run_all(Jobs({}, seed_words(key, seeds), len(seeds)), loop, env, agent)

    def slopes(name: str) -> Array:
        hyper = agent.hypers()[name]  # A traced value on a bound cannot be refused any other way.
        return jnp.where(
            hyper.domain.at_bound(hyper.value), jnp.nan, score.by_seed(shares, scores[name])
        )

    return shares.sum(1), {name: slopes(name) for name in loop.names}
