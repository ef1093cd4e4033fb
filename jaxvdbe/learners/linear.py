"""Action values that are linear in features of the state."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxvdbe.component import Number, data, hyper
from jaxvdbe.domains import POSITIVE
from jaxvdbe.envs.base import Environment
from jaxvdbe.errors import choose
from jaxvdbe.learners.base import Learner, OnPolicy, Update
from jaxvdbe.learners.features import Features, from_matrix
from jaxvdbe.transition import Lesson

OPTIMIZERS = (
    *("adabelief", "adadelta", "adagrad", "adam", "adamax", "adamw", "amsgrad"),
    *("lion", "nadam", "radam", "rmsprop", "sgd", "sign_sgd", "yogi"),
)


class Weights(NamedTuple):
    w: Array  # [feature · action], flat because every step sweeps over the whole of it
    optimizer: Any


class LinearQLearning(Learner):
    """Q(s, a) = q_init + features(s) · w(a), by semi-gradient descent on ½ (target - Q(s, a))².

    `features` is a matrix [state, feature], or comes from `one_hot` or `aggregate`. `optimizer`
    is the name of an optax optimiser, or a function from the learning rate α to one. Strategies
    see the real change of Q(s, a).
    """

    alpha: Number = hyper(POSITIVE, default=0.1)
    features: Any = data(kw_only=True)
    optimizer: str | Callable[[Any], Any] = dataclasses.field(default="sgd", kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.features, Features):
            vars(self)["features"] = from_matrix(self.features)
        if hasattr(self.optimizer, "update"):
            raise ValueError("optimizer must take α as its rate: pass optax.adam, not optax.adam()")
        if not callable(self.optimizer):
            vars(self)["optimizer"] = choose(self.optimizer, OPTIMIZERS, "optimizer")

    def check_task(self, env: Environment) -> None:
        if (count := len(self.features.index)) != env.states:
            raise ValueError(f"features has {count} rows, but the task has {env.states} states")

    def _descent(self) -> Any:
        import optax  # Here, so that a refusal of bad input does not wait for it.

        make = self.optimizer if callable(self.optimizer) else getattr(optax, self.optimizer)
        return make(self.alpha)

    def init(self, env: Environment) -> Weights:
        w = jnp.zeros(self.features.count * env.actions)
        return Weights(w, self._descent().init(w))

    def row(self, values: Weights, env: Environment, state: Array) -> Array:
        w = values.w.reshape(-1, env.actions)[self.features.index[state]]
        return self.q_init + (self.features.weight[state][:, None] * w).sum(0)

    def update(self, values: Weights, env: Environment, lesson: Lesson) -> Update:
        state, action = lesson.transition.state, lesson.transition.action
        active, weight = self.features.index[state], self.features.weight[state]
        entries = active * env.actions + action
        old = self.q_init + (weight * values.w[entries]).sum()
        slopes = lax.optimization_barrier((old - self.target(lesson)) * weight)
        steps, optimizer = self._descent().update(
            _spread(slopes, entries, len(values.w)), values.optimizer, values.w
        )
        w = values.w + steps
        return Update(Weights(w, optimizer), self.q_init + (weight * w[entries]).sum() - old)


def _spread(slopes: Array, entries: Array, size: int) -> Array:
    """A vector that is `slopes` at the distinct `entries`, and 0 elsewhere."""
    if len(entries) == 1:  # A comparison fuses into the optimiser's step, and a scatter does not.
        return jnp.where(jnp.arange(size) == entries[0], slopes[0], 0)
    return jnp.zeros(size, slopes.dtype).at[entries].set(slopes, unique_indices=True)


class LinearSarsa(OnPolicy, LinearQLearning):
    """The same with Sarsa's target."""
