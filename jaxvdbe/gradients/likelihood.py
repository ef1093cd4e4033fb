"""Recording one run's transitions, and the likelihood of recorded behaviour."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxvdbe.core.checks import whole_number
from jaxvdbe.core.settings import is_traced, usual_settings
from jaxvdbe.core.setup import Setup
from jaxvdbe.core.transition import Transition
from jaxvdbe.engine.stepping import first_state, next_state
from jaxvdbe.envs.base import Environment
from jaxvdbe.learners import Learner
from jaxvdbe.strategies import Strategy
from jaxvdbe.training import agent
from jaxvdbe.training.inputs import checked_setup

MAX_TRANSITIONS = 100_000_000


@usual_settings()
def record_transitions(
    key: Array, env: Environment, learner: Learner, strategy: Strategy, *, steps: int
) -> Transition:
    """The first `steps` transitions of the run `train(key, ...)`, with fields shaped [step]."""
    setup = checked_setup(env, learner, strategy, axes=False)
    return _record(setup, key, whole_number("steps", steps, most=MAX_TRANSITIONS))


@functools.partial(jax.jit, static_argnums=2)
def _record(setup: Setup, key: Array, steps: int) -> Transition:
    start = first_state(setup, key)
    return lax.scan(lambda state, _: next_state(setup, state), start, length=steps)[1]


@usual_settings()
def log_likelihood(
    transitions: Transition, env: Environment, learner: Learner, strategy: Strategy
) -> Array:
    """Σ log π(a | s) of the recorded actions, as the learner and strategy learn from them.

    It is exactly differentiable by their hyper-parameters. `transitions` has fields shaped [step].
    For observed behaviour, `first`, `next_action` and `coin` may be left out. A Sarsa then
    bootstraps from its most probable action where an episode was truncated.
    """
    setup = checked_setup(env, learner, strategy, axes=False)
    transitions = _completed(transitions)
    if not is_traced((transitions, env)):
        _check(transitions, env)
    return _replay(setup, transitions)


def _completed(given: Transition) -> Transition:
    """With arrays for fields, and with what follows from their order filled in."""
    if not isinstance(given, Transition):
        raise ValueError(f"transitions must be a Transition of arrays, got {type(given).__name__}")
    xp: Any = jnp if is_traced(given) else np
    t = Transition._make(None if column is None else xp.asarray(column) for column in given)
    for name, column in t._asdict().items():
        if column is not None and (column.shape != t.state.shape[:1] or not column.size):
            raise ValueError(
                f"transitions.{name} must be shaped [step], like state: {column.shape}"
            )
    t = t._replace(terminated=t.terminated != 0, truncated=(t.truncated != 0) & (t.terminated == 0))
    ended = t.terminated | t.truncated
    if t.next_action is None:
        following = xp.append(t.action[1:], -1)
        t = t._replace(next_action=xp.where(ended, -1, following))
    return t._replace(first=xp.append(True, ended[:-1]))


def _check(t: Transition, env: Environment) -> None:
    for name, size in (("state", env.states), ("next_state", env.states), ("action", env.actions)):
        column = getattr(t, name)
        for at in np.flatnonzero(~np.isin(column, np.arange(size))):
            raise ValueError(f"step {at}: {name} is {column[at]}, not from 0 to {size - 1}")
    for at in np.flatnonzero(~np.isfinite(t.reward)):
        raise ValueError(f"step {at}: the reward is {t.reward[at]}")
    for at in np.flatnonzero(~t.first[1:] & (t.state[1:] != t.next_state[:-1])):
        raise ValueError(f"step {at + 1} does not start where step {at} ended, within an episode")


@jax.jit
def _replay(setup: Setup, transitions: Transition) -> Array:
    log_probabilities = setup.strategy.log_probabilities

    def one_step(carry: Any, t: Transition) -> tuple[Any, Array]:
        def pick(probabilities: Array) -> Array:
            return jnp.where(t.next_action < 0, probabilities.argmax(), t.next_action)

        tables, episode, pending = carry
        view = agent.view_of(setup, tables.values, t.state, episode)
        log_p = jnp.where(t.first, log_probabilities(tables.memory, view), pending)[t.action]
        lesson, early = agent.look_ahead(setup, tables, t, episode, pick)
        tables, _ = agent.learn(setup, tables, lesson)
        choice = agent.choice_to_execute(setup, tables, early, pick)
        pending = log_probabilities(choice.memory, choice.view)
        return (tables, episode + (t.terminated | t.truncated), pending), log_p

    whole = ("state", "action", "next_state", "next_action")
    transitions = transitions._replace(
        reward=transitions.reward.astype(float),
        **{name: getattr(transitions, name).astype(jnp.int32) for name in whole},
    )
    start = agent.initial_tables(setup), jnp.int32(0), jnp.zeros(setup.env.actions)
    return lax.scan(one_step, start, transitions)[1].sum()
