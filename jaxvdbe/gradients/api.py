"""The expected return J of a whole learning run, and its gradient."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxvdbe.core.checks import choose, finite_number
from jaxvdbe.core.errors import Refusal
from jaxvdbe.core.noise import seed_words
from jaxvdbe.core.results import Backend, SaysBackend
from jaxvdbe.core.settings import is_traced, usual_settings
from jaxvdbe.core.setup import Setup
from jaxvdbe.core.traced import nan_unless, possible
from jaxvdbe.engine.backends import choose_backend
from jaxvdbe.engine.running import compiled, run
from jaxvdbe.engine.runs import Runs
from jaxvdbe.envs.base import Environment
from jaxvdbe.gradients import paired, score
from jaxvdbe.learners import Learner
from jaxvdbe.strategies import Strategy
from jaxvdbe.training.budgets import Episodes
from jaxvdbe.training.fingerprints import to_differentiate
from jaxvdbe.training.inputs import checked_setup, traceable_seeds
from jaxvdbe.training.stalls import check_stall

_compiled = functools.partial(compiled, reason="mean_return has first derivatives only")


class _GradientFields(NamedTuple):
    value: Array
    value_se: Array
    gradient: dict[str, Array]
    se: dict[str, Array]


class Gradient(SaysBackend, _GradientFields):
    """J and dJ/dθ by name, each with its standard error over seeds."""


class _Estimator(NamedTuple):
    method: str
    episodes: int


class _Inputs(NamedTuple):
    setup: Setup
    key: Array
    seeds: Any
    step: Any


@usual_settings()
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
    estimator, inputs = _checked(key, env, learner, strategy, episodes, seeds, method, step)
    numbers = inputs.setup.method_numbers()
    blank = inputs.setup.with_numbers(dict.fromkeys(numbers, 0.0))
    value = _mean_return(estimator, numbers, inputs._replace(setup=blank))
    return nan_unless(possible(inputs.setup), value)


@usual_settings()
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
    estimator, inputs = _checked(key, env, learner, strategy, episodes, seeds, method, step)
    names = parameter_names(inputs.setup.method_hypers(), over)
    values, slopes, backend = _estimate(estimator, names, inputs)
    values, slopes = nan_unless(possible(inputs.setup), (values, slopes))
    mean, error = jax.tree.map(jnp.mean, slopes), jax.tree.map(standard_error, slopes)
    return Gradient(values.mean(), standard_error(values), mean, error).computed_by(backend)


def parameter_names(known: Iterable[str], over: str | Iterable[str]) -> tuple[str, ...]:
    """The distinct hyper-parameters that `over` names."""
    listed = list(over) if isinstance(over, Iterable) and not isinstance(over, str) else [over]
    if not listed:
        raise Refusal("over must name at least one parameter")
    return tuple({choose(name, dict.fromkeys(known), "parameter"): None for name in listed})


def standard_error(samples: Array) -> Array:
    return samples.std(ddof=1) / len(samples) ** 0.5


def _checked(
    key: Array,
    env: Environment,
    learner: Any,
    strategy: Any,
    episodes: int,
    seeds: Any,
    method: str,
    step: Any,
) -> tuple[_Estimator, _Inputs]:
    setup = checked_setup(env, learner, strategy, axes=False)
    check_stall(setup, budget := Episodes.checked(env, episodes, bin=episodes))
    estimator = _Estimator(choose(method, ("paired", "score"), "method"), budget.count)
    step = step if is_traced(step) else finite_number("step", step, least=1e-4, most=10)
    return estimator, _Inputs(setup, key, traceable_seeds(seeds), step)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _mean_return(estimator: _Estimator, numbers: dict[str, Array], fixed: _Inputs) -> Array:
    program, setup = paired.Averaging.over(estimator.episodes), fixed.setup.with_numbers(numbers)
    backend = choose_backend(program, setup)
    return _results(program, backend, setup, fixed.key, fixed.seeds).mean()


@functools.partial(_mean_return.defjvp, symbolic_zeros=True)
@usual_settings()
def _mean_return_jvp(estimator: _Estimator, primals: Any, tangents: Any) -> tuple[Array, Any]:
    (numbers, fixed), (moves, fixed_moves) = primals, tangents
    if not all(isinstance(move, SymbolicZero) for move in jax.tree.leaves(fixed_moves)):
        raise TypeError(
            "mean_return has derivatives by hyper-parameters only, not by a task's tables"
        )
    names = tuple(name for name, move in moves.items() if not isinstance(move, SymbolicZero))
    inputs = fixed._replace(setup=fixed.setup.with_numbers(numbers))
    returns, slopes, _ = _estimate(estimator, names, inputs)
    return returns.mean(), sum(slopes[name].mean() * moves[name] for name in names)


def _estimate(
    estimator: _Estimator, names: tuple[str, ...], inputs: _Inputs
) -> tuple[Array, dict[str, Array], Backend]:
    """Each seed's mean return, its estimate of each derivative, and what did the runs."""
    setup, key, seeds, step = inputs
    if estimator.method == "score":
        setup = to_differentiate(setup)
        _check_score(setup, names, len(seeds))
        scoring = score.Scoring.over(estimator.episodes, names)
        backend = choose_backend(scoring, setup)
        returns, slopes = _returns_and_scores(scoring, backend, setup, key, seeds)
        return returns, slopes, backend
    program = paired.Averaging.over(estimator.episodes)
    backend = choose_backend(program, setup)
    # Two calls, so that jit can drop the first where only the gradient is wanted.
    returns = _results(program, backend, setup, key, seeds)
    return returns, _paired_slopes((program, names), backend, setup, key, seeds, step), backend


def _check_score(setup: Setup, names: tuple[str, ...], seeds: int) -> None:
    if seeds < 2:
        raise Refusal("seeds must be 2 or more for the score: each is the others' baseline")
    moves_values = score.learns_from_probabilities(setup)
    for name in names:
        hyper, advice = setup.hypers()[name], 'so its score is biased: use method="paired"'
        if hyper.owner != "strategy" or not hyper.smooth or moves_values:
            under = f"{type(setup.learner).__name__} with {type(setup.strategy).__name__}"
            raise Refusal(f"{name} can move an argmax under {under}, {advice}")
        if not is_traced(hyper.value) and hyper.domain.at_bound(hyper.value):
            raise Refusal(f"{name} is on a bound, where actions can be impossible, {advice}")


def _run_seeds(program: Any, backend: Backend, setup: Setup, key: Array, seeds: Array) -> Any:
    return run(program, Runs(setup, {}, seed_words(key, seeds)), backend)


_results = _compiled(_run_seeds)


@_compiled
def _paired_slopes(
    fixed: tuple[paired.Averaging, tuple[str, ...]],
    backend: Backend,
    setup: Setup,
    key: Array,
    seeds: Array,
    step: Array,
) -> dict[str, Array]:
    program, names = fixed
    return paired.by_seed(program, backend, setup, seed_words(key, seeds), names, step)


@_compiled
def _returns_and_scores(
    program: score.Scoring, backend: Backend, setup: Setup, key: Array, seeds: Array
) -> tuple[Array, dict[str, Array]]:
    shares, scores = _run_seeds(program, backend, setup, key, seeds)

    def slopes(name: str) -> Array:
        hyper = setup.hypers()[name]  # A traced value on a bound cannot be refused any other way.
        return jnp.where(
            hyper.domain.at_bound(hyper.value), jnp.nan, score.by_seed(shares, scores[name])
        )

    return shares.sum(1), {name: slopes(name) for name in program.names}
