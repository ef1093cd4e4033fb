"""A whole run as a description: how it begins, takes a turn, goes on, and finishes."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array, lax

from jaxvdbe.core.component import is_built_in
from jaxvdbe.core.noise import Words
from jaxvdbe.core.setup import Setup
from jaxvdbe.envs.base import Environment
from jaxvdbe.training.budgets import Episodes
from jaxvdbe.training.curves import Curve
from jaxvdbe.training.records import RECORDS, Ending, Record, checked_records
from jaxvdbe.training.turns import Report, State, before_first_turn, turn

ALWAYS_KEPT = {"returns": ("episode",), "steps": (), "truncated": (), "diverged": ()}
"""The results that need no record, with their dimensions."""

DIMENSIONS = ALWAYS_KEPT | {name: record.dims for name, record in RECORDS.items()}


class Program(Hashable, Protocol):
    """What the engine runs: an object whose methods are plain JAX.

    `run_plainly` says what it means. The carry is a pytree of arrays, with the run's `State` as
    its field `state`.
    """

    def begin(self, setup: Setup, words: Words) -> Any:
        """The carry before the first turn of the run whose key is `words`."""

    def running(self, carry: Any) -> Array:
        """Whether another turn is due."""

    def turn(self, setup: Setup, carry: Any) -> Any:
        """The carry after one more turn."""

    def finish(self, setup: Setup, carry: Any) -> Any:
        """The results."""

    def share_done(self, carry: Any) -> Array:
        """From 0 to 1."""

    @property
    def slow_to_finish(self) -> bool:
        """Whether `finish` can cost as much as the run."""


def run_plainly(program: Program, setup: Setup, words: Words) -> Any:
    """The results of one run. Every back end computes this, only faster."""
    start = program.begin(setup, words)
    end = lax.while_loop(program.running, lambda carry: program.turn(setup, carry), start)
    return program.finish(setup, end)


class Progress(NamedTuple):
    """The carry of a learning run."""

    state: State
    rewards: Curve
    steps: Array
    truncated: Array
    largest_reward: Array
    largest_change: Array
    kept: tuple[Any, ...]  # by each record


@dataclass(frozen=True)
class Training:
    """The program of a learning run. Its results are `ALWAYS_KEPT` and the records, by name."""

    budget: Episodes
    records: tuple[Record, ...] = ()

    @classmethod
    def checked(
        cls, env: Environment, episodes: int, bin: int = 1, record: Iterable[str] = ()
    ) -> "Training":
        return cls(Episodes.checked(env, episodes, bin), checked_records(env, record))

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        """Of each result."""
        return ALWAYS_KEPT | {record.name: record.dims for record in self.records}

    @property
    def slow_to_finish(self) -> bool:
        return any(record.slow_to_finish for record in self.records)

    def begin(self, setup: Setup, words: Words) -> Progress:
        return Progress(
            state=before_first_turn(setup, words),
            rewards=Curve.empty(setup.env, self.budget),
            steps=jnp.int32(0),
            truncated=jnp.int32(0),
            largest_reward=jnp.zeros(()),
            largest_change=jnp.zeros(()),
            kept=tuple(record.init(setup.env, self.budget) for record in self.records),
        )

    def running(self, progress: Progress) -> Array:
        return self.budget.lasts(progress.state)

    def share_done(self, progress: Progress) -> Array:
        return self.budget.share_spent(progress.state)

    def turn(self, setup: Setup, progress: Progress) -> Progress:
        return self.counted(progress, *turn(setup, progress.state))

    def counted(self, progress: Progress, state: State, report: Report) -> Progress:
        """The progress after a turn that led to `state`."""
        place, reward = self.budget.place(progress.state, state), report.transition.reward
        records = zip(self.records, progress.kept, strict=True)
        return Progress(
            state=state,
            rewards=progress.rewards.add(reward, place),
            steps=progress.steps + report.stepped,
            truncated=progress.truncated + report.transition.truncated,
            largest_reward=jnp.maximum(progress.largest_reward, jnp.abs(reward)),
            largest_change=jnp.maximum(progress.largest_change, jnp.abs(report.change)),
            kept=tuple(record.update(kept, report, place) for record, kept in records),
        )

    def finish(self, setup: Setup, progress: Progress) -> dict[str, Array]:
        ending = Ending(setup, self.budget, progress.state, has_diverged(setup, progress))
        records = zip(self.records, progress.kept, strict=True)
        return {
            "returns": ending.unless_diverged(self.budget.means(progress.rewards.sums)),
            "steps": progress.steps,
            "truncated": progress.truncated,
            "diverged": ending.diverged,
            **{record.name: record.finish(kept, ending) for record, kept in records},
        }


def has_diverged(setup: Setup, progress: Progress) -> Array:
    """Whether values or rewards overflowed, or the values of a built-in learner ran away.

    No one-step update of a table can exceed twice `|q_init| + steps · max |r|`. A change of a
    thousand times that, with 1 added for optimisers that ignore the scale, counts as running away.
    A user's learner may learn from more than the reward, so no such bound holds for it.
    """
    change = progress.largest_change
    overflowed = ~(jnp.isfinite(progress.rewards.sums).all() & jnp.isfinite(change))
    if not is_built_in(type(setup.learner)):
        return overflowed
    bound = jnp.abs(setup.learner.q_init) + progress.steps * progress.largest_reward + 1
    return overflowed | ~(change <= 1000 * bound)
