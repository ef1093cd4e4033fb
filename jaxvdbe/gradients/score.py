"""The score-function estimate of a gradient, accumulated forwards during each run."""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxvdbe.core.noise import Words
from jaxvdbe.core.setup import Setup
from jaxvdbe.core.structure import Structure, structure_of
from jaxvdbe.engine.tracing import graph_of
from jaxvdbe.training.agent import initial_tables, learn
from jaxvdbe.training.budgets import Episodes
from jaxvdbe.training.contracts import example_lesson
from jaxvdbe.training.curves import Curve
from jaxvdbe.training.program import Progress, Training, has_diverged
from jaxvdbe.training.turns import State, turn

MAX_BINS = 512
"""Rewards and scores are kept in this many bins at most, so memory does not grow with a run."""


class Score(NamedTuple):
    """What is carried along for one parameter θ."""

    sums: Curve  # of d log π(a | s) / dθ
    memory_slopes: list[Array]  # d/dθ of each float array in the strategy's memory


@dataclass(frozen=True)
class Scoring(Training):
    """The program that also sums d log π(a | s) / dθ for each of `names`.

    Given the actions, θ changes the strategy's memory only, whose derivative is carried along.
    """

    names: tuple[str, ...] = ()

    @classmethod
    def over(cls, episodes: int, names: tuple[str, ...]) -> "Scoring":
        return cls(Episodes(episodes, math.ceil(episodes / MAX_BINS)), names=names)

    def begin(self, setup: Setup, words: Words) -> Progress:
        empty = Curve.empty(setup.env, self.budget)
        scores = tuple(Score(empty, _first_slopes(setup, name)) for name in self.names)
        return super().begin(setup, words)._replace(kept=scores)

    def turn(self, setup: Setup, progress: Progress) -> Progress:
        scores = []
        for name, score in zip(self.names, progress.kept, strict=True):
            state, report, slopes, slope = _turn_with_slopes(setup, progress.state, name, score)
            place = self.budget.place(progress.state, state)
            scores.append(Score(score.sums.add(slope / report.probability, place), slopes))
        return self.counted(progress._replace(kept=()), state, report)._replace(kept=tuple(scores))

    def finish(self, setup: Setup, progress: Progress) -> Any:
        """Each bin's share of the mean return, and each name's score in each bin."""
        shares = progress.rewards.sums / self.budget.count
        scores = {name: x.sums.sums for name, x in zip(self.names, progress.kept, strict=True)}
        return jnp.where(has_diverged(setup, progress), jnp.nan, shares), scores


def by_seed(shares: Array, scores: Array) -> Array:
    """Σ over bins of the score so far · (reward - the other seeds' mean): [seed, bin] to [seed]."""
    seeds = len(shares)
    advantages = (shares - shares.mean(0, keepdims=True)) * seeds / (seeds - 1)
    return (scores.cumsum(1) * advantages).sum(1)


def learns_from_probabilities(setup: Setup) -> bool:
    """Whether the strategy's probabilities enter the learner's values, as its trace shows.

    A parameter of the strategy then moves the values, and so their argmax, which no score sees.
    """
    return _reads_probabilities(structure_of(setup))


@functools.lru_cache(256)
def _reads_probabilities(structure: Structure) -> bool:
    def new_values(probabilities: Array, setup: Setup, lesson: Any) -> Any:
        lesson = lesson._replace(probabilities=probabilities)
        with setup.tracing():
            return learn(setup, initial_tables(setup), lesson)[0].values

    setup = structure.shapes()
    lesson = example_lesson(setup.env.actions)
    graph, _ = graph_of(new_values, lesson.probabilities, setup, lesson, quiet=True)
    return graph.parameters[0] in graph.used()


def _first_slopes(setup: Setup, name: str) -> list[Array]:
    def memory(theta: Array) -> list[Array]:
        return _floats(initial_tables(setup.with_numbers({name: theta})).memory)

    theta = setup.method_numbers()[name]
    return jax.jvp(memory, [theta], [jnp.ones_like(theta)])[1]


def _turn_with_slopes(setup: Setup, state: State, name: str, score: Score) -> tuple[Any, ...]:
    """A turn's state and report, then d/dθ of the memory and of the action's probability."""

    def moved(theta: Array, memory: list[Array]) -> Any:
        start = state._replace(memory=_with_floats(state.memory, memory))
        end, report = turn(setup.with_numbers({name: theta}), start)
        return (_floats(end.memory), report.probability), (end, report)

    theta = setup.method_numbers()[name]
    at, along = [theta, _floats(state.memory)], [jnp.ones_like(theta), score.memory_slopes]
    _, slopes, outcome = jax.jvp(moved, at, along, has_aux=True)
    return *outcome, *slopes


def _is_float(leaf: Array) -> bool:
    return jnp.issubdtype(leaf.dtype, jnp.floating)


def _floats(tree: Any) -> list[Array]:
    return [leaf for leaf in jax.tree.leaves(tree) if _is_float(leaf)]


def _with_floats(tree: Any, floats: list[Array]) -> Any:
    supply = iter(floats)
    return jax.tree.map(lambda leaf: next(supply) if _is_float(leaf) else leaf, tree)
