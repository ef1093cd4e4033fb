"""Control with state values and one step of a model."""

from typing import NamedTuple, cast

from jax import Array

from jaxvdbe.core.errors import Refusal
from jaxvdbe.core.transition import Lesson
from jaxvdbe.envs.base import Environment
from jaxvdbe.envs.tabular import TabularTask
from jaxvdbe.learners.base import TableLearner, Update, moved


class StateValues(NamedTuple):
    v: Array  # [state]
    visits: Array | None


class StateValueTD(TableLearner):
    """V(s) += α (r + γ V(s') - V(s)), and actions are ranked by E[r + γ V(s') | s, a].

    `q_init` is the initial V, and strategies see the change of V(s).
    """

    def check_task(self, env: Environment) -> None:
        if not isinstance(env, TabularTask):
            raise Refusal(
                "StateValueTD ranks actions by one step of a model, and "
                f"{type(env).__name__} has none: use a tabular task, or a learner of action values"
            )

    def init(self, env: Environment) -> StateValues:
        return StateValues(self.filled(env.states), self.no_visits(env.states))

    def row(self, values: StateValues, env: Environment, state: Array) -> Array:
        return cast(TabularTask, env).look_ahead(state, values.v, self.gamma)

    def update(self, values: StateValues, env: Environment, lesson: Lesson) -> Update:
        step = lesson.transition
        alpha, visits = self.step_size(values.visits, step.state)
        old = values.v[step.state]
        new = moved(old, step.reward + lesson.discount * values.v[step.next_state], alpha)
        return Update(StateValues(values.v.at[step.state].set(new), visits), new - old)
