"""A checked grid of runs, numbered in the order of its axes with the seed last."""

import functools
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxvdbe.core.component import is_built_in, snake_name
from jaxvdbe.core.noise import Words, sweep_words
from jaxvdbe.core.settings import is_traced, usual_settings
from jaxvdbe.core.setup import Setup
from jaxvdbe.engine.runs import Runs, axes_of
from jaxvdbe.engine.tiles import Shapes, run_shapes, size_in_bytes
from jaxvdbe.engine.trials import check_environment, check_strategy
from jaxvdbe.envs.base import Environment
from jaxvdbe.training.inputs import checked_setup, seed_numbers
from jaxvdbe.training.program import DIMENSIONS, Training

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
    env: Environment,
    learners: Any,
    strategies: Any,
    *,
    episodes: int,
    seeds: Any,
    record: Iterable[str] = (),
    bin: int = 1,
) -> list[Plan]:
    """Every learner with every strategy. Bad input raises a ValueError before anything compiles."""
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
    plans = [
        Plan(setup, numbers, program, labels, position)
        for position, (labels, setup) in enumerate(setups.items())
    ]
    if (runs := sum(plan.runs for plan in plans)) > MAX_RUNS:
        raise ValueError(
            f"{runs:,} runs are past the limit of {MAX_RUNS:,}: use fewer seeds or values"
        )
    for plan in plans:
        if taken := _RESERVED.intersection(plan.axes) - {"epsilon"}:
            raise ValueError(
                f"{min(taken)} cannot be an axis, since results use that name: rename it"
            )
    if not is_built_in(type(env)):
        check_environment(env)
    for strategy in labelled("strategy", strategies).values():
        if not is_built_in(type(strategy)):
            check_strategy(strategy, env)
    return plans


def labelled(kind: str, entries: Any) -> dict[str, Any]:
    """One entry, a list of them, or a mapping from labels to them, as such a mapping."""
    if isinstance(entries, Mapping):
        pairs = list(entries.items())
    else:
        listed = entries if isinstance(entries, list | tuple) else [entries]
        pairs = [(snake_name(type(entry)), entry) for entry in listed]
    check_labels(kind, [label for label, _ in pairs])
    return dict(pairs)


def check_labels(kind: str, labels: list[str]) -> None:
    if not labels:
        raise ValueError(f"give at least one {kind}")
    seen: dict[str, str] = {}
    for label in labels:
        if not isinstance(label, str) or not label.strip():
            raise ValueError(f"the label of a {kind} must be text, got {label!r}")
        if (folder := folder_name(label).casefold()) in seen:
            raise ValueError(
                f"{kind} {label!r} cannot be told from {seen[folder]!r}: give each its own label"
            )
        seen[folder] = label


def folder_name(label: str) -> str:
    """The label, less what a file system or Zarr would misread."""
    return re.sub(r'[\x00-\x1f/\\:*?"<>|]|^[. ]|[. ]$', "_", label[:60])
