"""How long a run lasts, and how its length is cut into the bins of its curves."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jax import Array, lax

from jaxvdbe.core.checks import whole_number
from jaxvdbe.core.errors import Refusal
from jaxvdbe.envs.base import Environment
from jaxvdbe.training.turns import State

MAX_RUN_STEPS = 2**31 - 1
MAX_POINTS = 10_000_000


class Place(NamedTuple):
    """Where on the curves a turn counts."""

    bin: Array
    is_last: Array  # of the turns in that bin


@dataclass(frozen=True)
class Episodes:
    """A budget of `count` episodes, of which `bin` share one point of a curve."""

    count: int
    bin: int = 1

    @classmethod
    def checked(cls, env: Environment, episodes: int, bin: int = 1) -> "Episodes":
        """Raises a ValueError that names the field for a run past the limits."""
        episodes = whole_number("episodes", episodes)
        if episodes * env.max_steps > MAX_RUN_STEPS:
            raise Refusal(
                f"episodes × max_steps = {episodes:,} × {env.max_steps:,} is past the limit of "
                f"{MAX_RUN_STEPS:,} steps in one run: lower one of them"
            )
        budget = cls(episodes, min(whole_number("bin", bin), episodes))
        if budget.bins > MAX_POINTS:
            raise Refusal(
                f"episodes = {episodes:,} is past the limit of {MAX_POINTS:,} points on a curve: "
                "average them with bin"
            )
        return budget

    @property
    def bins(self) -> int:
        return math.ceil(self.count / self.bin)

    def most_steps_in_a_bin(self, env: Environment) -> int:
        return self.bin * env.max_steps

    def lasts(self, state: State) -> Array:
        """Whether the run goes on."""
        return state.episode < self.count

    def share_spent(self, state: State) -> Array:
        return state.episode / self.count

    def place(self, before: State, after: State) -> Place:
        """Of the turn that led from one state to the other."""
        size = np.int32(self.bin)
        bin_is_full = (lax.rem(after.episode, size) == 0) | ~self.lasts(after)
        return Place(lax.div(before.episode, size), after.ended & bin_is_full)

    def means(self, sums: Array) -> Array:
        """Each bin's sum as a mean over its episodes, of which the last bin may have fewer."""
        sizes = np.minimum(self.bin, self.count - self.bin * np.arange(self.bins))
        return sums if self.bin == 1 else sums / sizes
