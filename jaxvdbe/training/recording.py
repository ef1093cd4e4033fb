"""What is kept of a run."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import sequential_vmap

from jaxvdbe import rows
from jaxvdbe.envs.base import Environment
from jaxvdbe.errors import choose, whole_number
from jaxvdbe.exact.policies import policy_return, require_tabular
from jaxvdbe.lanes import for_lanes
from jaxvdbe.training.agent import Agent, view_of
from jaxvdbe.training.loop import Loop, Progress, has_diverged

MAX_RUN_STEPS = 2**31 - 1
MAX_POINTS = 10_000_000
RECORDS = ("lengths", "exploration", "q", "epsilon", "greedy_return")


class Run(NamedTuple):
    """The results of a run. A grid puts its axes, and then the seed, in front of each shape.

    With bins, a curve holds means over each bin. What was not asked for is None.
    """

    returns: Array  # [episode], the undiscounted sums of rewards; NaN if the run diverged
    steps: Array
    truncated: Array  # the number of episodes that the step limit cut off
    diverged: Array
    lengths: Any = None  # [episode]
    exploration: Any = None  # [episode], the mean exploration rate of its steps
    q: Any = None  # [state, action], at the end
    epsilon: Any = None  # [state], the exploration rate at the end
    greedy_return: Any = None  # the exact expected return of the final greedy policy


DIMENSIONS = {
    **dict.fromkeys(Run._fields, ()),
    **dict.fromkeys(("returns", "lengths", "exploration"), ("episode",)),
    "q": ("state", "action"),
    "epsilon": ("state",),
}


@dataclass(frozen=True)
class Recording(Loop):
    """The loop that ends in a `Run`."""

    record: tuple[str, ...] = ()

    @classmethod
    def checked(
        cls, env: Environment, episodes: int, bin: int = 1, record: Iterable[str] = ()
    ) -> "Recording":
        """Raises a ValueError that names the field for a run past the limits."""
        episodes = whole_number("episodes", episodes)
        if episodes * env.max_steps > MAX_RUN_STEPS:
            raise ValueError(
                f"episodes × max_steps = {episodes:,} × {env.max_steps:,} is past the limit of "
                f"{MAX_RUN_STEPS:,} steps in one run: lower one of them"
            )
        if not isinstance(record, Iterable):
            raise ValueError(f"record must be a list of names from {RECORDS}, got {record!r}")
        names = [record] if isinstance(record, str) else record
        wanted = {choose(name, RECORDS, "record") for name in names}
        if "greedy_return" in wanted:
            require_tabular(env, "greedy_return")
        bin = min(whole_number("bin", bin), episodes)
        recording = cls(episodes, bin, tuple(name for name in RECORDS if name in wanted))
        if recording.bins > MAX_POINTS:
            raise ValueError(
                f"episodes = {episodes:,} is past the limit of {MAX_POINTS:,} points on a curve: "
                "average them with bin"
            )
        return recording

    @property
    def curves(self) -> tuple[str, ...]:
        if "exploration" in self.record:
            return "reward", "stepped", "exploration"
        return ("reward", "stepped") if "lengths" in self.record else ("reward",)

    @property
    def slow_to_finish(self) -> bool:
        return "greedy_return" in self.record

    def finish(self, progress: Progress, env: Environment, agent: Agent) -> Run:
        sums = {name: curve.sums for name, curve in progress.curves.items()}
        diverged = has_diverged(progress, agent)

        def mean(total: Array) -> Array:
            return total if self.bin == 1 else total / self.bin_sizes

        def unless_diverged(x: Array) -> Array:
            return jnp.where(diverged, jnp.nan, x)

        tables = functools.cache(lambda: _final_tables(progress, env, agent))
        makers = {
            "lengths": lambda: mean(sums["stepped"]),
            "exploration": lambda: unless_diverged(sums["exploration"] / sums["stepped"]),
            "q": lambda: tables()[0],
            "epsilon": lambda: tables()[1],
            # One run at a time, so that its sums do not depend on the number of lanes.
            "greedy_return": lambda: unless_diverged(
                sequential_vmap(policy_return)(env, tables()[2])
            ),
        }
        returns = unless_diverged(mean(sums["reward"]))
        recorded = {name: makers[name]() for name in self.record}
        return Run(returns, progress.steps, progress.truncated, diverged, **recorded)


def _final_tables(progress: Progress, env: Environment, agent: Agent) -> Any:
    """Q [state, action], ε [state] and the greedy policy [state, action]."""
    last = progress.state

    def entries(state: Array, agent: Agent) -> tuple[Array, Array, Array]:
        view = view_of(last.values, env, agent.learner, state, last.episode)
        rate = jnp.asarray(agent.strategy.exploration(last.memory, view), float)
        return view.q, rate, rows.greedy(view.q, view.valid)

    states = jnp.arange(env.states, dtype=jnp.int32)
    return jax.vmap(lambda state: for_lanes(entries, state, agent, never=last.age < 0))(states)
