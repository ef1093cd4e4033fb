"""`init` and `step`: a run taken one step at a time, on XLA."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxvdbe.core.noise import key_words
from jaxvdbe.core.settings import usual_settings
from jaxvdbe.core.setup import Setup
from jaxvdbe.core.traced import nan_unless, possible
from jaxvdbe.core.transition import Transition
from jaxvdbe.engine.running import no_derivative
from jaxvdbe.engine.xla.rewriting import for_lanes
from jaxvdbe.envs.base import Environment
from jaxvdbe.learners import Learner
from jaxvdbe.strategies import Strategy
from jaxvdbe.training.contracts import example_lesson
from jaxvdbe.training.inputs import checked_setup
from jaxvdbe.training.turns import State, before_first_turn, turn

_COUNTERS = ("observation", "action", "age", "episode")


@usual_settings()
def init(key: Array, env: Environment, learner: Learner, strategy: Strategy) -> State:
    """The state at the start of the first episode, with its first action drawn."""
    return first_state(checked_setup(env, learner, strategy, axes=False), key)


@usual_settings()
def step(
    state: State, env: Environment, learner: Learner, strategy: Strategy
) -> tuple[State, Transition]:
    """Execute `state.action`, learn from it, and draw the next. An episode that ends is reset.

    From `init(key, ...)`, these are the steps of `train(key, ...)`.
    """
    setup = checked_setup(env, learner, strategy, axes=False)
    state, transition = next_state(setup, state)
    # Only the method's numbers, since going through a task's tables would cost many steps.
    return state, nan_unless(possible(setup.learner) & possible(setup.strategy), transition)


def first_state(setup: Setup, key: Array) -> State:
    return _two_turns(setup, _blank_state(setup, key), False)[0]


def next_state(setup: Setup, state: State) -> tuple[State, Transition]:
    return _two_turns(setup, state, True)


@jax.jit
def _blank_state(setup: Setup, key: Array) -> State:
    return before_first_turn(setup, key_words(key))


@jax.jit
@no_derivative
def _two_turns(setup: Setup, state: State, play: Any) -> tuple[State, Transition]:
    """A step if `play`, and then a reset if one is due. A loop compiles the turn only once."""

    def one_turn(state: State, play: Array) -> tuple[State, Transition]:
        return for_lanes(_turn_if_due, setup, state, play, never=state.age < 0)

    # A user who edits a state may put in integers of any type.
    counters: Any = {name: jnp.asarray(getattr(state, name), jnp.int32) for name in _COUNTERS}
    start = jax.tree.map(jnp.asarray, state._replace(**counters))
    state, transitions = lax.scan(one_turn, start, jnp.array([play, False]))
    return state, jax.tree.map(lambda both: both[0], transitions)


def _turn_if_due(setup: Setup, state: State, play: Array) -> tuple[State, Transition]:
    def take() -> tuple[State, Transition]:
        following, report = turn(setup, state)
        return following, report.transition

    def stay() -> tuple[State, Transition]:
        return state, example_lesson(1).transition

    return lax.cond(play | state.ended, take, stay)
