"""The learning loop: blocks of turns, with sums over episodes. It can stop after any block."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxvdbe.envs.base import Environment
from jaxvdbe.lanes import for_lanes
from jaxvdbe.training.agent import Agent
from jaxvdbe.training.turns import State, before_first_turn, turn

BLOCK = 32
"""Turns between two looks at which lanes have finished."""

_SHORT_SUM = 1024


class Curve(NamedTuple):
    """The sum of one quantity in each bin of episodes."""

    sums: Array  # [bin]
    total: Array  # of the current bin
    lost: Array | None  # Kahan's compensation, where a bin is so long that rounding would add up

    def add(self, amount: Array, index: Array, restart: Array) -> "Curve":
        before, lost = jnp.where(restart, 0, self.total), None
        if self.lost is not None:
            amount -= jnp.where(restart, 0, self.lost)
        total = lax.optimization_barrier(before + amount)
        if self.lost is not None:
            lost = total - before - amount
        return Curve(self.sums.at[index].set(total, mode="drop"), total, lost)


class Progress(NamedTuple):
    """The loop's carry."""

    state: State
    curves: dict[str, Curve]
    steps: Array
    truncated: Array
    largest_reward: Array
    largest_change: Array
    extra: Any = None  # for a subclass of `Loop`


@dataclass(frozen=True)
class Loop:
    """The static description of a run. A subclass says what is kept of it."""

    episodes: int
    bin: int = 1  # episodes that share one point of a curve

    @property
    def bins(self) -> int:
        return -(-self.episodes // self.bin)

    @property
    def bin_sizes(self) -> np.ndarray:
        """The episodes in each bin, of which the last may have fewer."""
        return np.minimum(self.bin, self.episodes - self.bin * np.arange(self.bins))

    @property
    def curves(self) -> tuple[str, ...]:
        """The amounts of `take_turn` that are summed."""
        return ("reward",)

    @property
    def slow_to_finish(self) -> bool:
        """Whether `finish` can cost as much as the run."""
        return False

    def begin(self, words: tuple[Array, Array], env: Environment, agent: Agent) -> Progress:
        """The carry before the first turn."""
        count, zero = jnp.int32(0), jnp.zeros(())

        def empty(start: Array) -> Curve:
            long = start is zero and self.bin * env.max_steps > _SHORT_SUM
            return Curve(jnp.full(self.bins, start), start, start if long else None)

        curves = {name: empty(count if name == "stepped" else zero) for name in self.curves}
        return Progress(before_first_turn(words, env, agent), curves, count, count, zero, zero)

    def take_turn(
        self, state: State, extra: Any, env: Environment, agent: Agent
    ) -> tuple[State, Any, dict[str, Any]]:
        """The next state and extra carry, and the turn's report by name."""
        state, report = turn(state, env, agent, self.episodes)
        return state, extra, report._asdict()

    def finish(self, progress: Progress, env: Environment, agent: Agent) -> Any:
        """What is kept of a finished run."""
        return progress

    def is_running(self, progress: Progress) -> Array:
        return progress.state.episode < self.episodes

    def block(self, progress: Progress, env: Environment, agent: Agent) -> Progress:
        """`BLOCK` more turns. They leave the results of a finished run as they are."""

        def one_turn(_: Array, progress: Progress) -> Progress:
            return for_lanes(self._tally, progress, env, agent, never=progress.state.age < 0)

        return lax.fori_loop(0, BLOCK, one_turn, progress)

    def _tally(self, progress: Progress, env: Environment, agent: Agent) -> Progress:
        old, size = progress.state, np.int32(self.bin)
        state, extra, report = self.take_turn(old, progress.extra, env, agent)
        index, restart = lax.div(old.episode, size), old.ended & (lax.rem(old.episode, size) == 0)
        return Progress(
            state,
            {name: c.add(report[name], index, restart) for name, c in progress.curves.items()},
            progress.steps + report["stepped"],
            progress.truncated + report["transition"].truncated,
            jnp.maximum(progress.largest_reward, jnp.abs(report["reward"])),
            jnp.maximum(progress.largest_change, jnp.abs(report["change"])),
            extra,
        )


def has_diverged(progress: Progress, agent: Agent) -> Array:
    """Whether values or rewards overflowed, or values ran away.

    No one-step update of a table can exceed twice `|q_init| + steps · max |r|`. A change of a
    thousand times that, with 1 added for optimisers that ignore the scale, counts as running away.
    """
    bound = jnp.abs(agent.learner.q_init) + progress.steps * progress.largest_reward + 1
    change, finite = progress.largest_change, jnp.isfinite(progress.curves["reward"].sums).all()
    return ~(finite & jnp.isfinite(change) & (change <= 1000 * bound))
