"""What a learner and a strategy do together with one transition. Runs and replays share it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxvdbe.core.component import is_built_in
from jaxvdbe.core.setup import Setup
from jaxvdbe.core.transition import Lesson, Transition, View
from jaxvdbe.training.contracts import in_types_of

Pick = Callable[[Array], Array]
"""From the probabilities of the actions to one action."""


class Tables(NamedTuple):
    """All that the agent has learned."""

    values: Any  # the learner's
    memory: Any  # the strategy's


class Choice(NamedTuple):
    """An action, and what it was chosen from."""

    action: Array
    probabilities: Array  # [action]
    memory: Any
    view: View


def with_fixed_types(tree: Any) -> Any:
    """A loop's carry needs arrays of fixed types, where a Python number would adapt."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), tree)


def initial_tables(setup: Setup) -> Tables:
    env = setup.env
    tables = Tables(setup.learner.init(env), setup.strategy.init(env.states, env.actions))
    return with_fixed_types(tables)


def view_of(setup: Setup, values: Any, state: Array, episode: Any) -> View:
    return View(setup.learner.row(values, setup.env, state), setup.env.valid(state), state, episode)


def look_ahead(
    setup: Setup, tables: Tables, transition: Transition, episode: Array, pick: Pick
) -> tuple[Lesson, Choice]:
    """What the agent knows of the successor before the update, and the action it would take."""
    ahead = view_of(setup, tables.values, transition.next_state, episode)
    # A game may end where no move is left. Its value is then multiplied by 0, and must be finite.
    ahead = ahead._replace(valid=ahead.valid | (transition.terminated & ~ahead.valid.any()))
    choice = _choose(setup, tables.memory, ahead, pick)
    lesson = Lesson(
        transition=transition._replace(next_action=choice.action),
        valid=setup.env.valid(transition.state),
        ahead=ahead,
        probabilities=choice.probabilities,
        discount=jnp.where(transition.terminated, 0, setup.learner.gamma),
    )
    return lesson, choice


def learn(setup: Setup, tables: Tables, lesson: Lesson) -> tuple[Tables, Array]:
    """The tables after a lesson, and the change of the value that was updated."""
    learner, strategy = setup.learner, setup.strategy
    values, memory = jax.tree.map(lambda leaf: leaf, tables)  # A rule may assign into its dict.
    values, change = learner.update(values, setup.env, lesson)
    memory = strategy.update(memory, lesson, change)
    learned = Tables(
        in_types_of(tables.values, values, f"{type(learner).__name__}.update"),
        in_types_of(tables.memory, memory, f"{type(strategy).__name__}.update"),
    )
    return learned, jnp.asarray(change, float)


def choice_to_execute(setup: Setup, learned: Tables, early: Choice, pick: Pick) -> Choice:
    """The choice that `look_ahead` made, or a new one after the update: the learner says which."""
    if setup.learner.acts_before_update:
        return early
    row = setup.learner.row(learned.values, setup.env, early.view.state)
    return _choose(setup, learned.memory, early.view._replace(q=row), pick)


def _choose(setup: Setup, memory: Any, view: View, pick: Pick) -> Choice:
    probabilities = jnp.where(view.valid, setup.strategy.probabilities(memory, view), 0.0)
    if is_built_in(type(setup.strategy)):
        return Choice(pick(probabilities), probabilities, memory, view)
    # No trial sees every state. With no action, a run whose probabilities go wrong late diverges.
    is_distribution = (probabilities.min() > -1e-5) & (abs(probabilities.sum() - 1) < 1e-2)
    return Choice(jnp.where(is_distribution, pick(probabilities), -1), probabilities, memory, view)
