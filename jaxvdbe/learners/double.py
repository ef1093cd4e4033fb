"""Double Q-learning (van Hasselt 2010)."""

import jax.numpy as jnp
from jax import Array

from jaxvdbe.core import rows
from jaxvdbe.core.errors import Refusal
from jaxvdbe.core.transition import Lesson
from jaxvdbe.envs.base import Environment
from jaxvdbe.learners.base import TableLearner, Update, moved
from jaxvdbe.learners.one_step import QTable


class DoubleQLearning(TableLearner):
    """A fair coin picks a table A, and A(s, a) moves to r + γ B(s', argmax A(s', ·)).

    The agent acts on the mean of both, and strategies see the change of that mean. Ties in the
    argmax are broken at random. The tables are shaped [state, 2, action].
    """

    def init(self, env: Environment) -> QTable:
        shape = env.states, 2, env.actions
        return QTable(self.filled(*shape), self.no_visits(*shape))

    def row(self, values: QTable, env: Environment, state: Array) -> Array:
        both = values.q[state]
        return (both[0] + both[1]) / 2

    def update(self, values: QTable, env: Environment, lesson: Lesson) -> Update:
        step, both = lesson.transition, values.q[lesson.transition.next_state]
        if step.coin is None:
            raise Refusal("Double Q-learning needs the coin of each transition to replay it")
        heads = step.coin >= 0.5
        own, other = jnp.where(heads, both[1], both[0]), jnp.where(heads, both[0], both[1])
        best = rows.sample(rows.greedy(own, lesson.ahead.valid), 2 * step.coin - heads)
        entry = step.state, jnp.int32(heads), step.action
        alpha, visits = self.step_size(values.visits, entry)
        old = values.q[entry]
        new = moved(old, step.reward + lesson.discount * other[best], alpha)
        return Update(QTable(values.q.at[entry].set(new), visits), (new - old) / 2)
