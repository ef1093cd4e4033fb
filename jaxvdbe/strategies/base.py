"""What a strategy is, and the design that most share: an ε rule times an exploratory draw."""

from abc import ABC, abstractmethod
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxvdbe.core import rows
from jaxvdbe.core.component import Component
from jaxvdbe.core.transition import Lesson, View


class Strategy(Component, ABC):
    """A rule for choosing actions, with a memory that may be any pytree of arrays."""

    def init(self, states: int, actions: int) -> Any:
        """The memory at the start of a run."""
        return None

    @abstractmethod
    def probabilities(self, memory: Any, view: View) -> Array:
        """π(· | s), shaped [action]. It sums to 1, and is 0 for invalid actions."""

    def update(self, memory: Any, lesson: Lesson, change: Array) -> Any:
        """The memory after a transition whose update changed Q(s, a) by `change`."""
        return memory

    def log_probabilities(self, memory: Any, view: View) -> Array:
        """log π(· | s), for likelihoods. Override it where probabilities can underflow."""
        p = self.probabilities(memory, view)
        return jnp.where(p > 0, jnp.log(jnp.where(p > 0, p, 1)), -jnp.inf)

    def exploration(self, memory: Any, view: View) -> Array:
        """The rate that a sweep records: ε if there is one, else P(a non-greedy action)."""
        worse = view.q < rows.highest(view.q, view.valid)
        return jnp.where(worse, self.probabilities(memory, view), 0).sum()


class Mixture(Strategy):
    """π = ε · explore + (1 - ε) · greedy."""

    @abstractmethod
    def exploration(self, memory: Any, view: View) -> Array:
        """ε, a scalar."""

    def explore(self, view: View) -> Array:
        """The probabilities of the exploratory draw: uniform over all valid actions."""
        return rows.normalised(view.valid)

    def probabilities(self, memory: Any, view: View) -> Array:
        epsilon = self.exploration(memory, view)
        return epsilon * self.explore(view) + (1 - epsilon) * rows.greedy(view.q, view.valid)


class Boltzmann(Strategy):
    """π ∝ exp(β Q), with an inverse temperature that may depend on the state. Its ε is 1."""

    @abstractmethod
    def beta(self, view: View) -> Array:
        """β, a scalar."""

    def probabilities(self, memory: Any, view: View) -> Array:
        return rows.softmax(view.q, view.valid, self.beta(view))

    def log_probabilities(self, memory: Any, view: View) -> Array:
        logits = rows.logits(view.q, view.valid, self.beta(view))
        return logits - jnp.log(jnp.exp(logits).sum())

    def exploration(self, memory: Any, view: View) -> Array:
        return jnp.ones(())
