"""The score-function estimate of a gradient, accumulated forwards during each run."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxvdbe.envs.base import Environment
from jaxvdbe.training.agent import Agent, initial_tables
from jaxvdbe.training.loop import Loop, Progress, has_diverged
from jaxvdbe.training.turns import State, turn

MAX_BINS = 512
"""Rewards and scores are kept in this many bins at most, so memory does not grow with a run."""


@dataclass(frozen=True)
class Scoring(Loop):
    """The loop that also sums d log π(a | s) / dθ for each of `names`.

    Given the actions, θ changes the strategy's memory only, whose derivative is carried along.
    """

    names: tuple[str, ...] = ()

    @property
    def curves(self) -> tuple[str, ...]:
        return "reward", *(f"score {name}" for name in self.names)

    def begin(self, words: tuple[Array, Array], env: Environment, agent: Agent) -> Progress:
        def slope(name: str) -> list[Array]:
            def memory(theta: Array) -> list[Array]:
                return _floats(initial_tables(env, agent.with_values({name: theta}))[1])

            theta = agent.values()[name]
            return jax.jvp(memory, [theta], [jnp.ones_like(theta)])[1]

        return super().begin(words, env, agent)._replace(extra={n: slope(n) for n in self.names})

    def take_turn(
        self, state: State, extra: Any, env: Environment, agent: Agent
    ) -> tuple[State, Any, dict[str, Any]]:
        slopes, scores = {}, {}
        for name in self.names:

            def moved(theta: Array, memory: list[Array], name: str = name) -> Any:
                start = state._replace(memory=_with_floats(state.memory, memory))
                end, report = turn(start, env, agent.with_values({name: theta}), self.episodes)
                return (_floats(end.memory), report.probability), (end, report)

            theta = agent.values()[name]
            at, along = [theta, _floats(state.memory)], [jnp.ones_like(theta), extra[name]]
            _, (slopes[name], slope), (end, report) = jax.jvp(moved, at, along, has_aux=True)
            scores[f"score {name}"] = slope / report.probability
        return end, slopes, report._asdict() | scores

    def finish(self, progress: Progress, env: Environment, agent: Agent) -> Any:
        """Each bin's share of the mean return, and each name's score up to each bin's end."""
        rewards, *scores = (progress.curves[name].sums for name in self.curves)
        shares = jnp.where(has_diverged(progress, agent), jnp.nan, rewards / self.episodes)
        return shares, {name: x.cumsum() for name, x in zip(self.names, scores, strict=True)}


def by_seed(shares: Array, scores: Array) -> Array:
    """Σ over bins of score · (reward - the other seeds' mean reward): [seed, bin] to [seed]."""
    seeds = len(shares)
    advantages = (shares - shares.mean(0, keepdims=True)) * seeds / (seeds - 1)
    return (scores * advantages).sum(1)


def _is_float(leaf: Array) -> bool:
    return jnp.issubdtype(leaf.dtype, jnp.floating)


def _floats(tree: Any) -> list[Array]:
    return [leaf for leaf in jax.tree.leaves(tree) if _is_float(leaf)]


def _with_floats(tree: Any, floats: list[Array]) -> Any:
    supply = iter(floats)
    return jax.tree.map(lambda leaf: next(supply) if _is_float(leaf) else leaf, tree)
