"""Recording one run's transitions, and the likelihood of recorded behaviour."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxvdbe.envs.base import Environment
from jaxvdbe.errors import whole_number
from jaxvdbe.hypers import is_traced
from jaxvdbe.learners import Learner
from jaxvdbe.strategies import Strategy
from jaxvdbe.training.agent import Agent, initial_tables, learn, view_of
from jaxvdbe.training.api import first_state, next_state
from jaxvdbe.training.inputs import checked_agent
from jaxvdbe.transition import Transition

MAX_TRANSITIONS = 100_000_000


def record_transitions(
    key: Array, env: Environment, learner: Learner, strategy: Strategy, *, steps: int
) -> Transition:
    """The first `steps` transitions of the run `train(key, ...)`, with fields shaped [step]."""
    agent = checked_agent(env, learner, strategy, axes=False)
    return _record(key, env, agent, whole_number("steps", steps, most=MAX_TRANSITIONS))


@functools.partial(jax.jit, static_argnums=3)
def _record(key: Array, env: Environment, agent: Agent, steps: int) -> Transition:
    start = first_state(key, env, agent)
    return lax.scan(lambda state, _: next_state(state, env, agent), start, length=steps)[1]


def log_likelihood(
    transitions: Transition, env: Environment, learner: Learner, strategy: Strategy
) -> Array:
    """Σ log π(a | s) of the recorded actions, as the learner and strategy learn from them.

    It is exactly differentiable by their hyper-parameters. `transitions` has fields shaped [step].
    For observed behaviour, `first`, `next_action` and `coin` may be left out. A Sarsa then
    bootstraps from its most probable action where an episode was truncated.
    """
    agent = checked_agent(env, learner, strategy, axes=False)
    transitions = _completed(transitions)
    if not is_traced((transitions, env)):
        _check(transitions, env)
    return _replay(transitions, env, agent)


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
def _replay(transitions: Transition, env: Environment, agent: Agent) -> Array:
    learner, strategy = agent

    def one_step(carry: Any, t: Transition) -> tuple[Any, Array]:
        values, memory, episode, pending = carry
        view = view_of(values, env, learner, t.state, episode)
        log_p = jnp.where(t.first, strategy.log_probabilities(memory, view), pending)[t.action]
        values, memory, _, choice, _ = learn(
            *(values, memory, env, agent, t),
            episode=episode,
            pick=lambda p: jnp.where(t.next_action < 0, p.argmax(), t.next_action),
            active=jnp.bool(True),
        )
        pending = strategy.log_probabilities(choice.memory, choice.view)
        return (values, memory, episode + (t.terminated | t.truncated), pending), log_p

    whole = ("state", "action", "next_state", "next_action")
    transitions = transitions._replace(
        reward=transitions.reward.astype(float),
        **{name: getattr(transitions, name).astype(jnp.int32) for name in whole},
    )
    start = *initial_tables(env, agent), jnp.int32(0), jnp.zeros(env.actions)
    return lax.scan(one_step, start, transitions)[1].sum()
