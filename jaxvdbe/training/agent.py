"""What a learner and a strategy do together with one transition. Runs and replays share it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxvdbe.envs.base import Environment
from jaxvdbe.hypers import Method
from jaxvdbe.lanes import update_if
from jaxvdbe.learners import Learner
from jaxvdbe.strategies import Strategy
from jaxvdbe.transition import Lesson, Transition, View

Agent = Method[Learner, Strategy]


class Choice(NamedTuple):
    """An action, and what it was chosen from."""

    action: Array
    probabilities: Array  # [action]
    memory: Any
    view: View


class Learned(NamedTuple):
    values: Any
    memory: Any
    transition: Transition  # with its `next_action`
    choice: Choice  # of the action to execute in the successor
    change: Array


def with_fixed_types(tree: Any) -> Any:
    """A loop's carry needs arrays of fixed types, where a Python number would adapt."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), tree)


def initial_tables(env: Environment, agent: Agent) -> tuple[Any, Any]:
    """The learner's values and the strategy's memory at the start of a run."""
    return with_fixed_types((agent.learner.init(env), agent.strategy.init(env.states, env.actions)))


def view_of(values: Any, env: Environment, learner: Learner, state: Array, episode: Any) -> View:
    return View(learner.row(values, env, state), env.valid(state), state, episode)


def learn(
    values: Any,
    memory: Any,
    env: Environment,
    agent: Agent,
    transition: Transition,
    *,
    episode: Array,
    pick: Callable[[Array], Array],
    active: Array,
) -> Learned:
    """Update the values and the memory, if `active`, and choose an action in the successor.

    `pick` turns probabilities into an action. A choice is made both before and after the update.
    The learner says which is executed, and the compiler drops whatever nothing uses.
    """
    learner, strategy = agent

    def choose(memory: Any, view: View) -> Choice:
        probabilities = jnp.where(view.valid, strategy.probabilities(memory, view), 0.0)
        return Choice(pick(probabilities), probabilities, memory, view)

    ahead = view_of(values, env, learner, transition.next_state, episode)
    choice = choose(memory, ahead)
    transition = transition._replace(next_action=choice.action)
    discount = jnp.where(transition.terminated, 0, learner.gamma)
    lesson = Lesson(transition, env.valid(transition.state), ahead, choice.probabilities, discount)

    def update(tables: tuple[Any, Any]) -> tuple[tuple[Any, Any], Any]:
        values, change, row = learner.update(tables[0], env, lesson)
        return (values, strategy.update(tables[1], lesson, change)), (change, row)

    (values, memory), extra = update_if(active, update, (values, memory))
    change, row = extra
    if not learner.acts_before_update:
        row = (
            learner.row(values, env, ahead.state)
            if row is None
            else jnp.where(active, row, ahead.q)
        )
        choice = choose(memory, ahead._replace(q=row))
    return Learned(values, memory, transition, choice, jnp.where(active, change, 0))
