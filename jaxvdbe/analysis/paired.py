"""The paired estimate of a gradient: finite differences between runs that share their seeds."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxvdbe.domains import Domain
from jaxvdbe.envs.base import Environment
from jaxvdbe.training.agent import Agent
from jaxvdbe.training.loop import Loop, Progress, has_diverged
from jaxvdbe.training.queue import Jobs, run_all

Words = tuple[Array, Array]

_STEP_AT_BOUND = 1 / 30
_EVENTS = 200


@dataclass(frozen=True)
class _Averaging(Loop):
    def finish(self, progress: Progress, env: Environment, agent: Agent) -> Array:
        mean = progress.curves["reward"].sums[0] / self.episodes
        return jnp.where(has_diverged(progress, agent), jnp.nan, mean)


def mean_returns(
    words: Words, env: Environment, agent: Agent, episodes: int, variants: list[dict[str, Array]]
) -> Array:
    """Each run's mean episode return, [variant, seed]. A variant replaces some of the values.

    `words` are the keys of all runs, [variant · seed].
    """
    seeds, own = len(words[0]) // len(variants), agent.values()
    values = {
        name: jnp.repeat(jnp.stack([variant.get(name, own[name]) for variant in variants]), seeds)
        for name in own
        if any(name in variant for variant in variants)
    }
    jobs = Jobs(values, words, len(words[0]))
    return run_all(jobs, _Averaging(episodes, episodes), env, agent).reshape(-1, seeds)


def by_seed(
    words: Words, env: Environment, agent: Agent, episodes: int, names: tuple[str, ...], step: Any
) -> dict[str, Array]:
    """Each seed's estimate of dJ/dθ, for each of `names`. It takes two runs a seed and name."""
    hypers, steps = agent.hypers(), len(words[0]) * episodes * min(env.max_steps, 100)
    stencils = {
        name: stencil(hypers[name].domain, hypers[name].value, step, steps) for name in names
    }
    variants = [{name: side} for name, (low, high, _) in stencils.items() for side in (low, high)]
    words = jax.tree.map(lambda x: jnp.tile(x, len(variants)), words)
    returns = mean_returns(words, env, agent, episodes, variants).reshape(len(names), 2, -1)
    return {name: (x[1] - x[0]) / stencils[name][2] for name, x in zip(names, returns, strict=True)}


def stencil(domain: Domain, theta: Array, step: Any, steps: int) -> tuple[Array, Array, Array]:
    """Two values inside the domain, and what the difference of J between them is divided by.

    They lie `step` to each side in the domain's free variable. Close to a bound, that would be so
    near each other that none of the runs' `steps` steps could tell them apart, and the estimate
    would be a false 0. There they keep a least distance, and on a bound `step` / 30.
    """
    edge, widest = domain.at_bound(theta), step * _STEP_AT_BOUND
    free = domain.to_free(jnp.where(edge, domain.from_free(jnp.zeros_like(theta)), theta))
    width = 2 * step * domain.stretch(theta)
    least = jnp.where(edge, widest, jnp.minimum(max(_EVENTS / steps, 1e-5), widest))
    plain = edge | ((width < least) & (domain.high < math.inf))
    floor = domain.low if domain.includes_low else (domain.low + theta) / 2
    low = jnp.clip(theta - least / 2, floor, domain.high - least)
    return (
        jnp.where(plain, low, domain.from_free(free - step)),
        jnp.where(plain, jnp.minimum(low + least, domain.high), domain.from_free(free + step)),
        jnp.where(plain, least, width),
    )
