"""Action values that are linear in features of the state."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxvdbe.core.checks import choose
from jaxvdbe.core.component import Number, data, hyper
from jaxvdbe.core.domains import POSITIVE
from jaxvdbe.core.errors import Refusal
from jaxvdbe.core.optimizers import check_optimizer
from jaxvdbe.core.transition import Lesson
from jaxvdbe.envs.base import Environment
from jaxvdbe.learners.base import Learner, OnPolicy, Update
from jaxvdbe.learners.features import Features, from_matrix

OPTIMIZERS = (
    *("adabelief", "adadelta", "adagrad", "adam", "adamax", "adamw", "amsgrad"),
    *("lion", "nadam", "radam", "rmsprop", "sgd", "sign_sgd", "yogi"),
)


class Weights(NamedTuple):
    w: Array  # flat, in the order that the features choose: every step sweeps over all of it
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
            raise Refusal("optimizer must take α as its rate: pass optax.adam, not optax.adam()")
        if not callable(self.optimizer):
            vars(self)["optimizer"] = choose(self.optimizer, OPTIMIZERS, "optimizer")

    def check_task(self, env: Environment) -> None:
        if (count := len(self.features.weight)) != env.states:
            raise Refusal(f"features has {count} rows, but the task has {env.states} states")

    def _descent(self) -> Any:
        import optax  # Here, so that a refusal of bad input does not wait for it.

        make = self.optimizer if callable(self.optimizer) else getattr(optax, self.optimizer)
        return make(self.alpha)

    def init(self, env: Environment) -> Weights:
        w = jnp.zeros(self.features.count * env.actions)
        if callable(self.optimizer):
            check_optimizer(self._descent)
        return Weights(w, self._descent().init(w))

    def row(self, values: Weights, env: Environment, state: Array) -> Array:
        return self.q_init + self.features.row(values.w, state)

    def update(self, values: Weights, env: Environment, lesson: Lesson) -> Update:
        pair = lesson.transition.state, lesson.transition.action
        old = self.q_init + self.features.value(values.w, *pair)
        error = old - self.target(lesson)
        gradient = self.features.gradient(values.w, *pair, error)
        steps, optimizer = self._descent().update(gradient, values.optimizer, values.w)
        w = values.w + steps
        return Update(Weights(w, optimizer), self.q_init + self.features.value(w, *pair) - old)


class LinearSarsa(OnPolicy, LinearQLearning):
    """The same with Sarsa's target."""
