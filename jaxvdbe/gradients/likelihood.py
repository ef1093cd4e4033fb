"""Recording one run's transitions, and the likelihood of recorded behaviour."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxvdbe.core.checks import whole_number
from jaxvdbe.core.reach import reach_of
from jaxvdbe.core.settings import in_precision, is_traced, usual_settings
from jaxvdbe.core.setup import Setup
from jaxvdbe.core.traced import nan_unless, possible
from jaxvdbe.core.transition import Transition
from jaxvdbe.engine.stepping import first_state, next_state
from jaxvdbe.envs.base import Environment
from jaxvdbe.gradients import behaviour
from jaxvdbe.learners import Learner
from jaxvdbe.strategies import Strategy
from jaxvdbe.training import agent
from jaxvdbe.training.fingerprints import to_differentiate
from jaxvdbe.training.inputs import checked_setup

MAX_TRANSITIONS = 100_000_000
_ROUNDING = 0.01
"""Rounding moves a log probability by less than this, unless it makes or breaks a tie."""


@usual_settings()
def record_transitions(
    key: Array, env: Environment, learner: Learner, strategy: Strategy, *, steps: int
) -> Transition:
    """The first `steps` transitions of the run `train(key, ...)`, with fields shaped [step]."""
    setup = checked_setup(env, learner, strategy, axes=False)
    transitions = _record(setup, key, whole_number("steps", steps, most=MAX_TRANSITIONS))
    return nan_unless(possible(setup), transitions)


@functools.partial(jax.jit, static_argnums=2)
def _record(setup: Setup, key: Array, steps: int) -> Transition:
    start = first_state(setup, key)
    return lax.scan(lambda state, _: next_state(setup, state), start, length=steps)[1]


@usual_settings()
def log_likelihood(
    transitions: Transition, env: Environment, learner: Learner, strategy: Strategy
) -> Any:
    """Σ log π(a | s) of the recorded actions, as the learner and strategy learn from them.

    It is exactly differentiable by their hyper-parameters. `transitions` has fields shaped [step].
    For observed behaviour, `first`, `next_action` and `coin` may be left out. A Sarsa then
    bootstraps from its most probable action where an episode was truncated.

    With nothing traced, it is a float64, which differences as fine as SciPy's need. Traced data
    that are impossible give NaN.
    """
    transitions = behaviour.completed(transitions)
    setup = checked_setup(env, learner, strategy, axes=False)
    is_possible = behaviour.check(transitions, env) & possible(setup)
    # Inside `jit`, even an operation on constants is traced.
    is_in_a_trace = is_traced((setup, transitions, lax.neg(np.int32(0))))
    if is_in_a_trace or (setup.code and reach_of(setup).has_tracers):
        return nan_unless(is_possible, _replay(to_differentiate(setup), transitions).sum())
    with in_precision("float64"):
        terms = _replay(setup, transitions)
    if transitions.coin is not None and transitions.coin.dtype == np.float32:
        with in_precision("float32"):
            return _with_ties_of(np.asarray(_replay(setup, transitions)), np.asarray(terms)).sum()
    return np.asarray(terms).sum()


def _with_ties_of(run: np.ndarray, precise: np.ndarray) -> np.ndarray:
    """A run in float32 has ties between values that float64 tells apart. There its terms count."""
    return np.where(np.isclose(run, precise, rtol=0, atol=_ROUNDING), precise, run)


@jax.jit
def _replay(setup: Setup, transitions: Transition) -> Array:
    """log π(a | s) of each step."""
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
        pending = log_probabilities(choice.memory, choice.view).astype(float)
        return (tables, episode + (t.terminated | t.truncated), pending), log_p

    whole = ("state", "action", "next_state", "next_action")
    transitions = transitions._replace(
        reward=transitions.reward.astype(float),
        terminated=transitions.terminated != 0,
        truncated=(transitions.truncated != 0) & (transitions.terminated == 0),
        **{name: getattr(transitions, name).astype(jnp.int32) for name in whole},
    )
    with setup.tracing():
        tables = jax.tree.map(_widened, agent.initial_tables(setup))
        start = tables, jnp.int32(0), jnp.zeros(setup.env.actions)
        return lax.scan(one_step, start, transitions)[1]


def _widened(table: Array) -> Array:
    """In float64, also a table that its class declares with 32 bits has 64."""
    wide = {"float32": float, "int32": int}.get(table.dtype.name)
    return table.astype(wide) if wide else table
