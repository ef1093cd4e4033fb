"""One turn of a run: a step in the environment or, after an episode's end, a reset.

Giving the reset a turn of its own lets every turn read one row and draw one action.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxvdbe import rows
from jaxvdbe.envs.base import Environment
from jaxvdbe.noise import ACTION_STREAM, LEARNER_STREAM, Noise
from jaxvdbe.training.agent import Agent, initial_tables, learn, with_fixed_types
from jaxvdbe.transition import Transition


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
    words: tuple[Array, Array]  # the run's key


class Report(NamedTuple):
    """What a turn did. Every field is a scalar, and 0 where it does not apply."""

    transition: Transition  # meaningless after a reset
    stepped: Array
    reward: Array
    change: Array
    exploration: Array  # of the action that was drawn, if it will be executed
    probability: Array  # of the action that was drawn, or 1 if it has no effect


def before_first_turn(words: tuple[Array, Array], env: Environment, agent: Agent) -> State:
    zero = jnp.int32(0)
    values, memory = initial_tables(env, agent)
    inner = with_fixed_types(env.init(Noise(words, -1, 0)))
    return State(values, memory, inner, zero, zero, zero, zero, jnp.bool(True), words)


def turn(state: State, env: Environment, agent: Agent, episodes: Any) -> tuple[State, Report]:
    """The next turn. Once `episodes` are complete, turns change no table."""
    resets, stepped = state.ended, ~state.ended
    age = jnp.where(resets, 0, state.age + 1)
    noise = Noise(state.words, state.episode, age)
    inner, reward, terminated = env.step(state.env, state.action, noise)
    inner = select(resets, env.reset(state.env, noise), inner)
    observation = lax.optimization_barrier(jnp.asarray(env.observe(inner), jnp.int32))
    # JAX reports no bad index, so one makes the run count as diverged.
    sound = (state.action >= 0) & (state.observation.astype(jnp.uint32) < env.states)
    reward = jnp.where(stepped, jnp.where(sound, jnp.asarray(reward, float), jnp.nan), 0)
    reward = lax.optimization_barrier(reward)
    terminated = stepped & jnp.asarray(terminated, bool)
    truncated = ~terminated & (age >= env.max_steps)
    transition = Transition(
        *(state.observation, state.action, reward, observation, terminated, truncated),
        first=age == 1,
        coin=noise.uniform(LEARNER_STREAM),
    )
    uniform = noise.uniform(ACTION_STREAM)
    values, memory, transition, choice, change = learn(
        *(state.values, state.memory, env, agent, transition),
        episode=state.episode,
        pick=lambda probabilities: lax.optimization_barrier(rows.sample(probabilities, uniform)),
        active=stepped,
    )
    episode = state.episode + (terminated | truncated)
    ended = terminated | truncated | (episode >= episodes)
    exploration = jnp.where(ended, 0.0, agent.strategy.exploration(choice.memory, choice.view))
    has_effect = ~ended | (truncated & agent.learner.acts_before_update)
    probability = jnp.where(has_effect, choice.probabilities[choice.action], 1)
    return (
        State(values, memory, inner, observation, choice.action, age, episode, ended, state.words),
        Report(transition, stepped, reward, change, exploration, probability),
    )


def select(flag: Array, chosen: Any, other: Any) -> Any:
    """One of two pytrees. Leaves that they share are not copied."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(flag, a, b), chosen, other)
