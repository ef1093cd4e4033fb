"""One turn of a run: a step in the environment or, after an episode's end, a reset.

Giving the reset a turn of its own lets every turn read one row and draw one action.
"""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxvdbe.core import rows
from jaxvdbe.core.noise import Draws, Noise, Words
from jaxvdbe.core.setup import Setup
from jaxvdbe.core.transition import Transition
from jaxvdbe.envs.base import Environment
from jaxvdbe.training import agent
from jaxvdbe.training.contracts import in_types_of


class State(NamedTuple):
    """All there is to a run between two steps."""

    values: Any  # the learner's tables; `values.q` is the Q-table of a one-step learner
    memory: Any  # the strategy's; for VDBE the table ε(s)
    env: Any  # the environment's state
    observation: Array
    action: Array  # to be executed next
    age: Array  # steps taken in this episode
    episode: Array  # episodes completed
    ended: Array  # the next turn is a reset
    words: Words  # the run's key


class Report(NamedTuple):
    """What a turn did. Every field is a scalar, and 0 where it does not apply."""

    transition: Transition  # after a reset, only its reward of 0 means anything
    stepped: Array
    change: Array
    exploration: Array  # of the action that was drawn, if it will be executed
    probability: Array  # of the action that was drawn, or 1 if it has no effect


def before_first_turn(setup: Setup, words: Words) -> State:
    zero = jnp.int32(0)
    with setup.tracing():
        values, memory = agent.initial_tables(setup)
        inner = agent.with_fixed_types(setup.env.init(Draws(words, -1, 0).of("env")))
    return State(values, memory, inner, zero, zero, zero, zero, jnp.bool(True), words)


def turn(setup: Setup, state: State) -> tuple[State, Report]:
    """Execute the action or reset, learn if that was a step, and draw the next action."""
    with setup.tracing():
        return _turn(setup, state)


def _turn(setup: Setup, state: State) -> tuple[State, Report]:
    env, stepped = setup.env, ~state.ended
    age = jnp.where(stepped, state.age + 1, 0)
    draws = Draws(state.words, state.episode, age)
    inner, reward, terminated = move(env, state.env, state.action, draws.of("env"), stepped)
    # JAX reports no bad index, so one makes the run count as diverged.
    sound = (state.action >= 0) & (state.observation.astype(jnp.uint32) < env.states)
    transition = Transition(
        state=state.observation,
        action=state.action,
        reward=jnp.where(sound | state.ended, reward, jnp.nan),
        next_state=jnp.asarray(env.observe(inner), jnp.int32),
        terminated=terminated,
        truncated=~terminated & (age >= env.max_steps),
        first=age == 1,
        coin=draws.coin,
    )

    pick = functools.partial(rows.sample, uniform=draws.for_action)
    tables = agent.Tables(state.values, state.memory)
    lesson, early = agent.look_ahead(setup, tables, transition, state.episode, pick)
    tables, change = lax.cond(
        stepped, lambda: agent.learn(setup, tables, lesson), lambda: (tables, jnp.zeros(()))
    )
    choice = agent.choice_to_execute(setup, tables, early, pick)

    ended = transition.terminated | transition.truncated
    has_effect = ~ended | (transition.truncated & setup.learner.acts_before_update)
    report = Report(
        transition=lesson.transition,
        stepped=stepped,
        change=change,
        exploration=jnp.where(ended, 0.0, setup.strategy.exploration(choice.memory, choice.view)),
        probability=jnp.where(has_effect, choice.probabilities[choice.action], 1),
    )
    following = State(
        values=tables.values,
        memory=tables.memory,
        env=inner,
        observation=transition.next_state,
        action=choice.action,
        age=age,
        episode=state.episode + ended,
        ended=ended,
        words=state.words,
    )
    return following, report


def move(
    env: Environment, inner: Any, action: Array, noise: Noise, steps: Array
) -> tuple[Any, Array, Array]:
    """The environment's next state, reward and termination: by a step, or else by a reset."""
    name = type(env).__name__

    def step(own_copy: Any) -> tuple[Any, Array, Array]:
        following, reward, terminated = env.step(own_copy, action, noise)
        following = in_types_of(inner, following, f"{name}.step")
        return following, jnp.asarray(reward, float), jnp.asarray(terminated, bool)

    def reset(own_copy: Any) -> tuple[Any, Array, Array]:
        following = in_types_of(inner, env.reset(own_copy, noise), f"{name}.reset")
        return following, jnp.zeros(()), jnp.bool(False)

    return lax.cond(steps, step, reset, inner)
