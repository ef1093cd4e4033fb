"""Checks that a user's environment or strategy keeps the contract of its base class."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxvdbe import rows
from jaxvdbe.envs import bandit_world
from jaxvdbe.envs.base import Environment
from jaxvdbe.learners import QLearning
from jaxvdbe.noise import ACTION_STREAM, Noise, sweep_words
from jaxvdbe.strategies import Strategy
from jaxvdbe.training.agent import Agent, view_of
from jaxvdbe.training.api import first_state, next_state
from jaxvdbe.training.inputs import check_environment_fields, checked_agent
from jaxvdbe.training.turns import select
from jaxvdbe.transition import Lesson, Transition, View

_RUNS, _STEPS = 16, 1000


class ContractError(ValueError):
    """A user's class does not do what its base class asks."""


def check_environment(env: Environment) -> None:
    """Play at random for a while, and raise a ContractError that says what is wrong."""
    check_environment_fields(env)
    name, noise = type(env).__name__, Noise((jnp.uint32(0), jnp.uint32(0)), 0, 0)
    state = _shapes(f"{name}.init", env.init, noise)
    _same(f"{name}.reset", _shapes(f"{name}.reset", env.reset, state, noise), state)
    outcome = _shapes(f"{name}.step", env.step, state, jnp.int32(0), noise)
    if not (isinstance(outcome, tuple) and len(outcome) == 3):
        raise ContractError(f"{name}.step must return (state, reward, terminated)")
    _same(f"{name}.step", outcome[0], state)
    _expect(f"the reward of {name}.step", outcome[1], (), "iuf", "one number")
    _expect(f"`terminated` of {name}.step", outcome[2], (), "b", "one bool")
    observation = _shapes(f"{name}.observe", env.observe, state)
    _expect(f"{name}.observe", observation, (), "iu", "one integer")
    valid = _shapes(f"{name}.valid", env.valid, jnp.int32(0))
    _expect(f"{name}.valid", valid, (env.actions,), "b", f"{env.actions} bools")
    observations, rewards, can_act = jax.device_get(_play(env))
    for bad in observations[(observations < 0) | (observations >= env.states)]:
        raise ContractError(f"{name}.observe gave {bad}, outside 0 to {env.states - 1}")
    for bad in observations[~np.isfinite(rewards)]:
        raise ContractError(f"{name}.step gave a reward that is not finite in state {bad}")
    for bad in observations[~can_act]:
        raise ContractError(f"{name}.valid allows no action in state {bad}")


def check_strategy(strategy: Strategy, env: Environment | None = None) -> None:
    """Learn for a while, and raise a ContractError that says what is wrong.

    The default task is the bandit world, which has invalid actions.
    """
    env = bandit_world() if env is None else env
    agent = checked_agent(env, QLearning(), strategy, axes=True)
    agent = agent.with_values({name: axis[0] for name, axis in agent.axes().items()})
    strategy, name = agent.strategy, type(strategy).__name__
    index, number, no = jnp.int32(0), jnp.zeros(()), jnp.bool(False)
    view = View(jnp.zeros(env.actions), jnp.ones(env.actions, bool), index, index)
    transition = Transition(index, index, number, index, no, no, no, index, number)
    lesson = Lesson(transition, view.valid, view, view.q, number)
    memory = _shapes(f"{name}.init", lambda: strategy.init(env.states, env.actions))
    shape = _shapes(f"{name}.probabilities", strategy.probabilities, memory, view)
    _expect(f"{name}.probabilities", shape, (env.actions,), "f", f"{env.actions} floats")
    _same(
        f"{name}.update", _shapes(f"{name}.update", strategy.update, memory, lesson, number), memory
    )
    rate = _shapes(f"{name}.exploration", strategy.exploration, memory, view)
    _expect(f"{name}.exploration", rate, (), "iuf", "one number")
    p, views = jax.device_get(_learn(env, agent))
    for faulty, fault in (
        (~np.isfinite(p).all(1), "are not finite"),
        ((p < 0).any(1), "are negative"),
        ((p * ~views.valid).any(1), "give weight to an invalid action"),
        (abs(p.sum(1) - 1) > 1e-3, "do not sum to 1"),
    ):
        for at in np.flatnonzero(faulty):
            raise ContractError(
                f"{name}.probabilities {fault}: {p[at]} for q = {views.q[at]} "
                f"and valid = {views.valid[at]}"
            )


@contextlib.contextmanager
def _blaming(where: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        raise ContractError(f"{where} fails under jax.jit, with {cause}") from error


def _shapes(where: str, method: Any, *arguments: Any) -> Any:
    """The shapes of a method's result. Two traces that differ reveal hidden state."""
    with _blaming(where):
        first, second = (jax.jit(lambda *xs: method(*xs)).lower(*arguments) for _ in range(2))
        shapes = jax.eval_shape(lambda *xs: method(*xs), *arguments)
    if first.as_text() != second.as_text():
        raise ContractError(
            f"{where} is not pure: jit would freeze its random numbers or its state"
        )
    return shapes


def _same(where: str, found: Any, wanted: Any) -> None:
    found, wanted = jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", (found, wanted))
    if jax.tree.flatten(found) != jax.tree.flatten(wanted):
        raise ContractError(
            f"{where} must keep the shapes and types of init, {wanted}, not {found}"
        )


def _expect(what: str, found: Any, shape: tuple[int, ...], kinds: str, wanted: str) -> None:
    if getattr(found, "shape", None) != shape or found.dtype.kind not in kinds:
        raise ContractError(f"{what} must be {wanted}, got {found}")


@jax.jit
def _play(env: Environment) -> tuple[Array, Array, Array]:
    """Observations, rewards and whether an action was valid, shaped [run, step]."""

    def run(words: Any) -> tuple[Array, Array, Array]:
        def act(carry: Any, time: Array) -> tuple[Any, tuple[Array, Array, Array]]:
            (state, age), noise = carry, Noise(words, time, 1)
            state = select(age == 0, env.reset(state, noise._replace(age=0)), state)
            observation = jnp.asarray(env.observe(state))
            valid = env.valid(observation)
            action = rows.sample(rows.normalised(valid), noise.uniform(ACTION_STREAM))
            state, reward, terminated = env.step(state, action, noise)
            age = jnp.where(terminated, 0, (age + 1) % env.max_steps)
            return (state, age), (observation, jnp.asarray(reward, float), valid.any())

        start = env.init(Noise(words, -1, 0)), jnp.int32(0)
        return lax.scan(act, start, jnp.arange(_STEPS, dtype=jnp.int32))[1]

    return jax.vmap(run)(sweep_words(np.arange(_RUNS, dtype=np.uint32)))


@jax.jit
def _learn(env: Environment, agent: Agent) -> tuple[Array, View]:
    """The probabilities [step, action] of one run, and the views that they were given."""

    def act(state: Any, _: None) -> tuple[Any, tuple[Array, View]]:
        view = view_of(state.values, env, agent.learner, state.observation, state.episode)
        probabilities = agent.strategy.probabilities(state.memory, view)
        return next_state(state, env, agent)[0], (probabilities, view)

    return lax.scan(act, first_state(jax.random.key(0), env, agent), length=_STEPS)[1]
