"""`train` and `train_grid`: pure functions, for `jax.jit` and `jax.vmap`."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
from jax import Array

from jaxvdbe.core.noise import key_words, seed_words
from jaxvdbe.core.results import Backend, SaysBackend
from jaxvdbe.core.settings import usual_settings
from jaxvdbe.core.setup import Setup
from jaxvdbe.core.traced import nan_unless, possible
from jaxvdbe.engine.backends import choose_backend
from jaxvdbe.engine.running import compiled, run
from jaxvdbe.engine.runs import Runs, axes_of
from jaxvdbe.envs.base import Environment
from jaxvdbe.learners import Learner
from jaxvdbe.strategies import Strategy
from jaxvdbe.training.inputs import checked_setup, traceable_seeds
from jaxvdbe.training.program import Training
from jaxvdbe.training.stalls import check_stall


class _RunFields(NamedTuple):
    returns: Array  # [episode], the undiscounted sums of rewards; NaN if the run diverged
    steps: Array
    truncated: Array  # the number of episodes that the step limit cut off
    diverged: Array
    lengths: Any = None  # [episode]
    exploration: Any = None  # [episode], the mean exploration rate of its steps
    q: Any = None  # [state, action], at the end
    epsilon: Any = None  # [state], the exploration rate at the end
    greedy_return: Any = None  # the exact expected return of the final greedy policy


class Run(SaysBackend, _RunFields):
    """The results of a run. A grid puts its axes, and then the seed, in front of each shape.

    With bins, a curve holds means over each bin. What was not asked for is None.
    """


@usual_settings()
def train(
    key: Array,
    env: Environment,
    learner: Learner,
    strategy: Strategy,
    *,
    episodes: int,
    record: Iterable[str] = ("q", "epsilon"),
    bin: int = 1,
    backend: str = "auto",
) -> Run:
    """One run of `episodes`, whose curves are averaged over bins of `bin` episodes.

    `record` names the optional fields of `Run` to fill. `backend` can insist on "cuda" or "xla".
    """
    setup = checked_setup(env, learner, strategy, axes=False)
    program = Training.checked(env, episodes, bin, record)
    check_stall(setup, program.budget)
    chosen = choose_backend(program, setup, backend)
    return _as_run(_train(program, chosen, setup, key), setup, chosen)


@usual_settings()
def train_grid(
    key: Array,
    env: Environment,
    learner: Learner,
    strategy: Strategy,
    *,
    episodes: int,
    seeds: Any,
    record: Iterable[str] = ("q", "epsilon"),
    bin: int = 1,
    backend: str = "auto",
) -> Run:
    """Every setting of a grid times its seeds, in one compiled call.

    A hyper-parameter with a list of values is an axis: the learner's come first, then the
    strategy's, then the seed. `seeds` is a count or the seeds' numbers, and seed k is
    `train(jax.random.fold_in(key, k), ...)`.
    """
    setup = checked_setup(env, learner, strategy, axes=True)
    seeds, program = traceable_seeds(seeds), Training.checked(env, episodes, bin, record)
    check_stall(setup, program.budget)
    chosen = choose_backend(program, setup.first_setting(), backend)
    return _as_run(_train_grid(program, chosen, setup, key, seeds), setup, chosen)


def _as_run(results: dict[str, Array], setup: Setup, backend: Backend) -> Run:
    """With a traced input that is impossible, every run counts as diverged."""
    if (is_possible := possible(setup)) is not True:
        diverged = results["diverged"] | ~is_possible
        results = nan_unless(is_possible, results) | {"diverged": diverged}
    return Run(**results).computed_by(backend)


@compiled
def _train(program: Training, backend: Backend, setup: Setup, key: Array) -> dict[str, Array]:
    first, second = key_words(key)
    results = run(program, Runs(setup, {}, (first[None], second[None])), backend)
    return jax.tree.map(lambda x: x[0], results)


@compiled
def _train_grid(
    program: Training, backend: Backend, setup: Setup, key: Array, seeds: Array
) -> dict[str, Array]:
    runs = Runs.of_grid(setup.first_setting(), axes_of(setup), seed_words(key, seeds))
    shape = (*map(len, setup.axes().values()), len(seeds))
    return jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), run(program, runs, backend))
