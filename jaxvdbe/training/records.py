"""What may be kept of a run, beside its returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxvdbe.core import rows
from jaxvdbe.core.checks import choose
from jaxvdbe.core.errors import Refusal
from jaxvdbe.core.setup import Setup
from jaxvdbe.core.transition import View
from jaxvdbe.envs.base import Environment
from jaxvdbe.exact.policies import policy_return, require_tabular
from jaxvdbe.training.agent import view_of
from jaxvdbe.training.budgets import Episodes, Place
from jaxvdbe.training.curves import Curve
from jaxvdbe.training.turns import Report, State


class Ending(NamedTuple):
    """A run that has spent its budget."""

    setup: Setup
    budget: Episodes
    state: State
    diverged: Array

    def unless_diverged(self, result: Array) -> Array:
        return jnp.where(self.diverged, jnp.nan, result)

    def in_each_state(self, function: Callable[[View], Array]) -> Array:
        """A function of the final view of a state, shaped [state, ...]."""

        def in_one(state: Array) -> Array:
            return function(view_of(self.setup, self.state.values, state, self.state.episode))

        with self.setup.tracing():
            return lax.map(in_one, jnp.arange(self.setup.env.states, dtype=jnp.int32))


@dataclass(frozen=True)
class Record(ABC):
    """One result of a run. What it keeps between turns may be any pytree of arrays."""

    name: ClassVar[str]
    dims: ClassVar[tuple[str, ...]]
    slow_to_finish: ClassVar[bool] = False
    """Whether `finish` can cost as much as the run."""

    def check_task(self, env: Environment) -> None:  # noqa: B027
        """Raise a ValueError if this record makes no sense on the task."""

    def init(self, env: Environment, budget: Episodes) -> Any:
        return None

    def update(self, kept: Any, report: Report, place: Place) -> Any:
        return kept

    @abstractmethod
    def finish(self, kept: Any, ending: Ending) -> Array:
        """The result, with an axis for each of `dims`."""


class Lengths(Record):
    """The steps of each episode."""

    name, dims = "lengths", ("episode",)

    def init(self, env: Environment, budget: Episodes) -> Curve:
        return Curve.empty(env, budget, jnp.int32)

    def update(self, kept: Curve, report: Report, place: Place) -> Curve:
        return kept.add(report.stepped, place)

    def finish(self, kept: Curve, ending: Ending) -> Array:
        return ending.budget.means(kept.sums)


class Exploration(Record):
    """The mean exploration rate of each episode's steps."""

    name, dims = "exploration", ("episode",)

    def init(self, env: Environment, budget: Episodes) -> tuple[Curve, Curve]:
        return Curve.empty(env, budget), Curve.empty(env, budget, jnp.int32)

    def update(self, kept: tuple[Curve, Curve], report: Report, place: Place) -> Any:
        rates, steps = kept
        return rates.add(report.exploration, place), steps.add(report.stepped, place)

    def finish(self, kept: tuple[Curve, Curve], ending: Ending) -> Array:
        rates, steps = kept
        return ending.unless_diverged(rates.sums / steps.sums)


class FinalValues(Record):
    """Q(s, a) at the end."""

    name, dims = "q", ("state", "action")

    def finish(self, kept: None, ending: Ending) -> Array:
        return ending.in_each_state(lambda view: view.q)


class FinalEpsilon(Record):
    """The exploration rate of each state at the end."""

    name, dims = "epsilon", ("state",)

    def finish(self, kept: None, ending: Ending) -> Array:
        strategy, memory = ending.setup.strategy, ending.state.memory
        return ending.in_each_state(lambda view: strategy.exploration(memory, view)).astype(float)


class GreedyReturn(Record):
    """The exact expected return of the final greedy policy."""

    name, dims, slow_to_finish = "greedy_return", (), True

    def check_task(self, env: Environment) -> None:
        require_tabular(env, self.name)

    def finish(self, kept: None, ending: Ending) -> Array:
        policy = ending.in_each_state(lambda view: rows.greedy(view.q, view.valid))
        return ending.unless_diverged(policy_return(ending.setup.env, policy))


RECORDS: dict[str, Record] = {
    record.name: record
    for record in (Lengths(), Exploration(), FinalValues(), FinalEpsilon(), GreedyReturn())
}


def checked_records(env: Environment, record: Iterable[str]) -> tuple[Record, ...]:
    """The records that one name or a list of them asks for, each once and in a fixed order."""
    if not isinstance(record, Iterable):
        raise Refusal(f"record must be a list of names from {tuple(RECORDS)}, got {record!r}")
    names = [record] if isinstance(record, str) else record
    wanted = {choose(name, RECORDS, "record") for name in names}
    for name in wanted:
        RECORDS[name].check_task(env)
    return tuple(one for name, one in RECORDS.items() if name in wanted)
