"""The paired estimate of a gradient: finite differences between runs that share their seeds."""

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
    hypers = agent.hypers()
    stencils = {name: stencil(hypers[name].domain, hypers[name].value, step) for name in names}
    variants = [{name: side} for name, (low, high, _) in stencils.items() for side in (low, high)]
    words = jax.tree.map(lambda x: jnp.tile(x, len(variants)), words)
    returns = mean_returns(words, env, agent, episodes, variants).reshape(len(names), 2, -1)
    return {name: (x[1] - x[0]) / stencils[name][2] for name, x in zip(names, returns, strict=True)}


def stencil(domain: Domain, theta: Array, step: Any) -> tuple[Array, Array, Array]:
    """Two values inside the domain, and what the difference of J between them is divided by.

    They lie `step` to each side in the domain's free variable. At a bound that variable is
    infinite, so the difference is one-sided, over `step` / 30.
    """
    edge = domain.at_bound(theta)
    free = domain.to_free(jnp.where(edge, domain.from_free(jnp.zeros_like(theta)), theta))
    inward = jnp.where(theta == domain.low, 1, -1) * step * _STEP_AT_BOUND
    other = jnp.clip(theta + inward, domain.low, domain.high)
    return (
        jnp.where(edge, theta, domain.from_free(free - step)),
        jnp.where(edge, other, domain.from_free(free + step)),
        jnp.where(edge, other - theta, 2 * step * domain.stretch(theta)),
    )
