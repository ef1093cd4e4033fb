"""The paired estimate of a gradient: finite differences between runs that share their seeds."""

import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxvdbe.core.domains import Domain
from jaxvdbe.core.noise import Words
from jaxvdbe.core.results import Backend
from jaxvdbe.core.setup import Setup
from jaxvdbe.engine.running import run
from jaxvdbe.engine.runs import Runs
from jaxvdbe.training.budgets import Episodes
from jaxvdbe.training.program import Progress, Training, has_diverged

_STEP_AT_BOUND = 1 / 30
_EVENTS = 200


@dataclass(frozen=True)
class Averaging(Training):
    """The program whose one result is the mean return of a run's episodes."""

    @classmethod
    def over(cls, episodes: int) -> "Averaging":
        return cls(Episodes(episodes, bin=episodes))

    def finish(self, setup: Setup, progress: Progress) -> Any:
        mean = progress.rewards.sums[0] / self.budget.count
        return jnp.where(has_diverged(setup, progress), jnp.nan, mean)


def with_variants(setup: Setup, variants: list[dict[str, Array]], words: Words) -> Runs:
    """Each variant with each key [seed]. A variant replaces some of the setup's numbers."""
    axis = {
        name: jnp.stack([variant.get(name, own) for variant in variants])
        for name, own in setup.method_numbers().items()
        if any(name in variant for variant in variants)
    }
    return Runs.of_grid(setup, [axis], words)


def by_seed(
    program: Averaging,
    backend: Backend,
    setup: Setup,
    words: Words,
    names: tuple[str, ...],
    step: Any,
) -> dict[str, Array]:
    """Each seed's estimate of dJ/dθ, for each of `names`. It takes two runs a seed and name."""
    hypers = setup.hypers()
    steps = len(words[0]) * program.budget.count * min(setup.env.max_steps, 100)
    stencils = {
        name: stencil(hypers[name].domain, hypers[name].value, step, steps) for name in names
    }
    variants = [{name: side} for name, (low, high, _) in stencils.items() for side in (low, high)]
    returns = run(program, with_variants(setup, variants, words), backend).reshape(
        len(names), 2, -1
    )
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
