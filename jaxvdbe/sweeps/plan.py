"""A checked grid of runs, numbered in the order of its axes with the seed last."""

import functools
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxvdbe.component import Component, is_built_in, snake_name
from jaxvdbe.envs.base import Environment
from jaxvdbe.hypers import is_traced
from jaxvdbe.noise import sweep_words
from jaxvdbe.training.agent import Agent
from jaxvdbe.training.contracts import check_environment, check_strategy
from jaxvdbe.training.inputs import checked_agent, seed_numbers
from jaxvdbe.training.queue import run_shapes, size_in_bytes
from jaxvdbe.training.recording import DIMENSIONS, Recording

MAX_RUNS = 100_000_000
_RESERVED = {*DIMENSIONS, "seed", "episode", "state", "action", "learner", "strategy"}


@dataclass(frozen=True, eq=False)
class Plan:
    """One learner with one strategy, over their grid and the seeds."""

    env: Environment
    agent: Agent
    seeds: np.ndarray
    recording: Recording
    labels: tuple[str, str]
    position: int  # among the plans of its study

    @functools.cached_property
    def axes(self) -> dict[str, np.ndarray]:
        return self.agent.axes()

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
        return self.recording.episodes * min(self.env.max_steps, 256)

    @functools.cached_property
    def first_setting(self) -> Agent:
        return self.agent.with_values({name: axis[0] for name, axis in self.axes.items()})

    @functools.cached_property
    def shapes(self) -> tuple[Any, Any]:
        """The shapes and types of one run's carry and results."""
        return run_shapes(self.recording, self.env, self.first_setting)

    @property
    def result_bytes(self) -> int:
        """Of one run."""
        return size_in_bytes(self.shapes[1])

    @functools.cached_property
    def variables(self) -> dict[str, Any]:
        """The shape and type of each result of one run, by its name in a Dataset."""
        return by_variable(self.shapes[1])

    def dimensions(self, variable: str) -> tuple[str, ...]:
        return (*self.axes, "seed", *DIMENSIONS[variable.removeprefix("final_")])

    @functools.cached_property
    def words(self) -> tuple[np.ndarray, np.ndarray]:
        return sweep_words(self.seeds)

    def select(self, runs: range) -> tuple[dict[str, np.ndarray], tuple[np.ndarray, np.ndarray]]:
        """Every hyper-parameter, and the key, of each of `runs`."""
        *settings, seed = np.unravel_index(np.arange(runs.start, runs.stop), self.shape)
        values = {
            name: np.broadcast_to(v, len(runs)) for name, v in self.first_setting.values().items()
        }
        swept = {
            name: axis[at] for (name, axis), at in zip(self.axes.items(), settings, strict=True)
        }
        return values | swept, (self.words[0][seed], self.words[1][seed])


def by_variable(run: Any) -> dict[str, Any]:
    """The filled fields of a `Run`. ε(s) is `final_epsilon`, as `epsilon` may be an axis."""
    filled = {name: value for name, value in run._asdict().items() if value is not None}
    return {"final_epsilon" if name == "epsilon" else name: value for name, value in filled.items()}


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
    agents = {
        (first, second): checked_agent(env, learner, strategy, axes=True)
        for first, learner in labelled("learner", learners).items()
        for second, strategy in labelled("strategy", strategies).items()
    }
    if is_traced((env, list(agents.values()))):
        raise TypeError(
            "a sweep cannot be traced: use train_grid under jit, mean_return under grad"
        )
    numbers, recording = seed_numbers(seeds), Recording.checked(env, episodes, bin, record)
    plans = [
        Plan(env, agent, numbers, recording, labels, position)
        for position, (labels, agent) in enumerate(agents.items())
    ]
    if (runs := sum(plan.runs for plan in plans)) > MAX_RUNS:
        raise ValueError(
            f"{runs:,} runs are past the limit of {MAX_RUNS:,}: use fewer seeds or values"
        )
    for plan in plans:
        for name in _RESERVED.intersection(plan.axes) - {"epsilon"}:
            raise ValueError(f"{name} cannot be an axis, since results use that name: rename it")
    for plan in plans:
        _check_users_classes(env, plan.first_setting.strategy)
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


_KEEP_THE_CONTRACT: set[Any] = set()


def _check_users_classes(env: Environment, strategy: Component) -> None:
    """Once for each structure, as programs are compiled."""
    if (structure := jax.tree.structure((env, strategy))) in _KEEP_THE_CONTRACT:
        return
    if not is_built_in(type(env)):
        check_environment(env)
    if not is_built_in(type(strategy)):
        check_strategy(strategy, env)  # type: ignore[arg-type]
    _KEEP_THE_CONTRACT.add(structure)
