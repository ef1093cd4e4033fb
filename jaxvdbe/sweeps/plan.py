"""A checked grid of runs, numbered in the order of its axes with the seed last."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxvdbe.core.checks import checked_precision
from jaxvdbe.core.component import is_built_in
from jaxvdbe.core.errors import Refusal
from jaxvdbe.core.noise import Words, sweep_words
from jaxvdbe.core.settings import (
    Precision,
    current_precision,
    in_precision,
    is_traced,
    usual_settings,
)
from jaxvdbe.core.setup import Setup
from jaxvdbe.engine.runs import Runs, axes_of
from jaxvdbe.engine.tiles import Shapes, run_shapes, size_in_bytes
from jaxvdbe.engine.trials import check_environment, check_strategy, on_its_own
from jaxvdbe.envs.base import Environment
from jaxvdbe.envs.tabular import origin_of
from jaxvdbe.sweeps.labels import folder_name, labelled
from jaxvdbe.training.inputs import checked_setup, seed_numbers
from jaxvdbe.training.program import DIMENSIONS, Training
from jaxvdbe.training.stalls import check_stall

MAX_RUNS = 100_000_000
_RESERVED = {*DIMENSIONS, "seed", "episode", "state", "action", "learner", "strategy"}


@dataclass(frozen=True, eq=False)
class Plan:
    """One learner with one strategy, over their grid and the seeds."""

    setup: Setup
    seeds: np.ndarray
    program: Training
    labels: tuple[str, str]
    position: int  # among the plans of its study
    precision: Precision
    task_code: str | None  # the fingerprint of the task alone, if it is the user's class
    task_origin: dict[str, Any]  # the options that a tabular task was made with

    @functools.cached_property
    def axes(self) -> dict[str, np.ndarray]:
        return self.setup.axes()

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return (*map(len, self.axes.values()), len(self.seeds))

    @property
    def runs(self) -> int:
        return math.prod(self.shape)

    @property
    def group(self) -> str:
        """Where its results lie in a store."""
        return "/".join(map(folder_name, self.labels))

    @property
    def typical_steps(self) -> int:
        """A guess at one run's steps, for sizing work. A high step limit is seldom reached."""
        return self.program.budget.count * min(self.setup.env.max_steps, 256)

    @functools.cached_property
    def first_setting(self) -> Setup:
        return self.setup.first_setting()

    @functools.cached_property
    def shapes(self) -> Shapes:
        """The shapes and types of one run's carry and results."""
        with usual_settings(), in_precision(self.precision):
            return run_shapes(self.program, self.first_setting)

    @property
    def result_bytes(self) -> int:
        """Of one run."""
        return size_in_bytes(self.shapes.results)

    @functools.cached_property
    def variables(self) -> dict[str, Any]:
        """The shape and type of each result of one run, by its name in a Dataset."""
        return by_variable(self.shapes.results)

    def dimensions(self, variable: str) -> tuple[str, ...]:
        return (*self.axes, "seed", *self.program.dims[variable.removeprefix("final_")])

    @functools.cached_property
    def words(self) -> Words:
        return sweep_words(self.seeds)

    def select(self, part: range) -> Runs:
        """Some of its runs. Each has all its numbers, so that other axes compile nothing new."""
        numbers = self.setup.method_numbers()
        fixed = {name: value[None] for name, value in numbers.items() if not value.ndim}
        axes = axes_of(self.setup) + ([fixed] if fixed else [])
        return Runs.of_grid(self.first_setting, axes, self.words, part)


def by_variable(results: dict[str, Any]) -> dict[str, Any]:
    """Results as a Dataset has them. ε(s) is `final_epsilon`, as `epsilon` may be an axis."""
    names = [name for name in DIMENSIONS if name in results]
    return {"final_epsilon" if name == "epsilon" else name: results[name] for name in names}


@usual_settings()
def make_plans(
    env: Environment, learners: Any, strategies: Any, *, precision: Any = None, **options: Any
) -> list[Plan]:
    """Every learner with every strategy. Bad input raises a ValueError before anything compiles."""
    with in_precision(checked_precision(precision)):
        return _make_plans(env, learners, strategies, **options)


def _make_plans(
    env: Environment,
    learners: Any,
    strategies: Any,
    *,
    episodes: int,
    seeds: Any,
    record: Iterable[str] = (),
    bin: int = 1,
) -> list[Plan]:
    setups = {
        (first, second): checked_setup(env, learner, strategy, axes=True)
        for first, learner in labelled("learner", learners).items()
        for second, strategy in labelled("strategy", strategies).items()
    }
    if is_traced(list(setups.values())):
        raise TypeError(
            "a sweep cannot be traced: use train_grid under jit, mean_return under grad"
        )
    numbers, program = seed_numbers(seeds), Training.checked(env, episodes, bin, record)
    task_code = None if is_built_in(type(env)) else on_its_own(env).code
    shared = current_precision(), task_code, origin_of(env)
    plans = [
        Plan(setup, numbers, program, labels, position, *shared)
        for position, (labels, setup) in enumerate(setups.items())
    ]
    if (runs := sum(plan.runs for plan in plans)) > MAX_RUNS:
        raise Refusal(
            f"{runs:,} runs are past the limit of {MAX_RUNS:,}: use fewer seeds or values"
        )
    for plan in plans:
        check_stall(plan.setup, program.budget)
        if taken := _RESERVED.intersection(plan.axes) - {"epsilon"}:
            raise Refusal(f"{min(taken)} cannot be an axis, since results use that name: rename it")
    if not is_built_in(type(env)):
        check_environment(env)
    for strategy in labelled("strategy", strategies).values():
        if not is_built_in(type(strategy)):
            check_strategy(strategy, env)
    return plans
