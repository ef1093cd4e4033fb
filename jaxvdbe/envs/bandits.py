"""Tasks with noisy levers."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxvdbe.core.checks import finite_number, whole_number
from jaxvdbe.core.component import data
from jaxvdbe.core.noise import Noise
from jaxvdbe.envs.base import Environment, check_size
from jaxvdbe.envs.outcomes import Outcomes, build_task
from jaxvdbe.envs.tabular import TabularTask, with_origin

LEVER_MEANS = (-1, 0, 1), (2, 3, 4)


def bandit_world(max_steps: int = 100, *, corridor: int = 4) -> TabularTask:
    """The paper's corridor `B1 . . . . S . . . . B2`, with `corridor` cells on each side of S.

    In the corridor, action 0 goes left and 1 goes right. At a bandit, action 0 leaves and 1 to 3
    pull a lever, which pays N(mean, 1). A move pays -1. Only the step limit ends an episode.
    """
    last = 2 * whole_number("corridor", corridor, least=0, most=1_000_000) + 2
    state, action = np.indices((last + 1, 4))
    at_bandit = (state == 0) | (state == last)
    pulls = at_bandit & (action > 0)
    step = np.where(state == 0, 1, np.where(action == 0, -1, 1))
    reward = np.full(state.shape, -1.0)
    reward[[0, last], 1:] = LEVER_MEANS
    task = build_task(
        Outcomes(state, action, 1.0, np.where(pulls, state, state + step), reward, False, pulls),
        shape=state.shape,
        start=last // 2,
        max_steps=max_steps,
        valid=at_bandit | (action < 2),
        name="bandit_world",
    )
    return with_origin(task, corridor=last // 2 - 1)


class Testbed(Environment):
    """One state and k arms. The environment's state is the arms' means, shaped [action]."""

    mean: float = data()
    spread: float = data()
    reward_noise: float = data()
    actions: int
    max_steps: int
    states: ClassVar[int] = 1

    def init(self, noise: Noise) -> Array:
        return self.mean + self.spread * jax.random.normal(noise.key, (self.actions,))

    def reset(self, state: Array, noise: Noise) -> Array:
        return state

    def step(self, state: Array, action: Array, noise: Noise) -> tuple[Array, Array, bool]:
        return state, state[action] + self.reward_noise * noise.normal(), self.max_steps == 1

    def observe(self, state: Array) -> Array:
        return jnp.int32(0)


def testbed(
    arms: int = 10,
    *,
    max_steps: int = 1,
    mean: float = 0.0,
    spread: float = 1.0,
    reward_noise: float = 1.0,
) -> Testbed:
    """The k-armed testbed (Sutton and Barto): each seed draws its means from N(mean, spread²).

    By default an episode is one pull, which terminates, so γ plays no part. With a larger
    `max_steps`, pulls bootstrap like any other step: use γ = 0 for a bandit.
    """
    arms = whole_number("arms", arms)
    check_size(1, arms, max_steps)
    return Testbed(
        finite_number("mean", mean),
        finite_number("spread", spread, least=0),
        finite_number("reward_noise", reward_noise, least=0),
        arms,
        int(max_steps),
    )
