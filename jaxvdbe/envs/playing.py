"""Judging an environment by playing it against its table."""

import collections
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxvdbe.core.errors import Refusal
from jaxvdbe.envs.labelled import Numbering
from jaxvdbe.envs.tabular import TabularTask

_RESETS = 2000
_QUICK_STEPS, _LEAST_STEPS, _MOST_STEPS = 3000, 10_000, 200_000
_RARE = 1e-3
"""An outcome that is less likely than this need not be seen."""

_SURPRISE = 25
"""Counts are refused if their chance is below exp(-25), by Chernoff's bound."""


class _Outcome(NamedTuple):
    successor: int
    reward: float
    terminates: bool


def can_reset(env: Any) -> bool:
    """Some classes only hold a table, and leave their methods unwritten."""
    if not hasattr(env, "reset"):
        return False
    try:
        try:
            return env.reset(seed=0) is not None
        except TypeError:  # The old gym's takes no seed.
            return env.reset() is not None
    except NotImplementedError:
        return False


def has_step(env: Any) -> bool:
    """Whether its `step` is more than a placeholder that returns or raises at once."""
    code = getattr(getattr(env, "step", None), "__code__", None)
    if code is None:
        return hasattr(env, "step")
    constants = [x for x in code.co_consts if not isinstance(x, str | None)]
    return bool(set(code.co_names) - {"NotImplementedError"} or constants)


def starts_seen(env: Any, states: Numbering) -> np.ndarray:
    """How often `reset` gave each state, shaped [state]."""
    return np.bincount([_reset(env, states) for _ in range(_RESETS)], minlength=len(states))


def _reset(env: Any, states: Numbering) -> int:
    first = env.reset()
    has_info = isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict)
    observation = first[0] if has_info else first
    if observation not in states:
        raise Refusal(f"reset gave {observation!r}, which is no state of the table")
    return states.number(observation)


def is_surprising(counts: Any, probabilities: Any) -> bool:
    """Whether some outcome came far too often or too seldom for its probability."""
    counts, p = np.asarray(counts, float), np.asarray(probabilities, float).clip(0, 1)
    seen, expected = (np.stack([x, total - x]) for x, total in ((counts, counts.sum()), (p, 1)))
    with np.errstate(divide="ignore", invalid="ignore"):
        terms = np.where(seen > 0, seen * np.log(seen / (counts.sum() * expected)), 0)
    return bool(terms.sum(0).max() > _SURPRISE)


class Player:
    """It heads for the outcomes that it has not seen yet, and refuses any that the table lacks."""

    def __init__(self, env: Any, task: TabularTask, states: Numbering, actions: Numbering) -> None:
        self.env, self.task, self.states, self.actions = env, task, states, actions
        self.tables = task.probability, task.successor, task.reward, task.terminates
        self.valid = task.valid_actions
        self.rows: dict[int, dict[int, dict[_Outcome, float]]] = {}
        self.counts: collections.Counter[tuple[int, int, _Outcome]] = collections.Counter()
        self.steps, self.longest = 0, 0
        self.own_limit: int | None = None  # the step at which the environment truncates by itself

    def row(self, state: int) -> dict[int, dict[_Outcome, float]]:
        """For each valid action, the probability of each outcome."""
        if state not in self.rows:
            self.rows[state] = {}
            for action in np.flatnonzero(self.valid[state]).tolist():
                chances = self.rows[state][action] = collections.defaultdict(float)
                columns = (table[state, action].tolist() for table in self.tables)
                for chance, *outcome in zip(*columns, strict=True):
                    if chance:
                        chances[_Outcome(*outcome)] += chance
        return self.rows[state]

    def play(self, *, thoroughly: bool) -> None:
        """Raise a refusal that says what `step` did, and what the table says."""
        distance: dict[int, float] = collections.defaultdict(float)
        self.play_on(distance, _LEAST_STEPS if thoroughly else _QUICK_STEPS)
        if thoroughly:
            self.look_for_a_limit()
            reachable = set(self.reachable())
            while reachable - self.counts.keys() and self.steps < _MOST_STEPS:
                self.play_on(distance, _LEAST_STEPS)
            self.check_every_kind_was_seen(reachable - self.counts.keys())
        self.check_frequencies()

    def play_on(self, distance: dict[int, float], steps: int) -> None:
        last, length = self.steps + steps, min(self.task.max_steps, max(100, 4 * self.task.states))
        while self.steps < last:
            self.episode(distance, min(length, last - self.steps))

    def episode(self, distance: dict[int, float], length: int, *, stalling: bool = False) -> None:
        """`distance` learns each state's steps to an unseen outcome, as in real-time planning."""
        state = first = _reset(self.env, self.states)

        def cost(action: int, outcome: _Outcome) -> float:
            if stalling:
                return 1e9 if outcome.terminates else 1 + distance[outcome.successor]
            if (state, action, outcome) not in self.counts:
                return 0
            return 1 + distance[first if outcome.terminates else outcome.successor]

        for age in range(1, length + 1):
            costs = {
                action: sum(p * cost(action, outcome) for outcome, p in outcomes.items())
                for action, outcomes in self.row(state).items()
            }
            action = min(costs, key=costs.__getitem__)
            distance[state] = costs[action]
            outcome, truncated = self.step(state, action)
            self.note_age(age, truncated and not outcome.terminates, outcome.terminates)
            if truncated or outcome.terminates:
                return
            state = outcome.successor

    def step(self, state: int, action: int) -> tuple[_Outcome, bool]:
        observation, reward, terminated, *rest = self.env.step(self.actions.names[action])
        info = rest[-1] if rest and isinstance(rest[-1], dict) else {}
        truncated = bool(rest[0]) if len(rest) == 2 else info.get("TimeLimit.truncated", False)
        terminated = bool(terminated) and not (truncated and len(rest) == 1)
        successor = self.states.number(observation) if observation in self.states else None
        self.steps += 1
        for outcome in self.row(state)[action]:
            same_reward = math.isclose(outcome.reward, reward, rel_tol=1e-6, abs_tol=1e-12)
            if same_reward and (outcome.successor, outcome.terminates) == (successor, terminated):
                self.counts[state, action, outcome] += 1
                return outcome, truncated
        listed = [(self.states.names[x[0]], *x[1:]) for x in self.row(state)[action]]
        raise Refusal(
            f"{self.place(state, action)} step gave {(observation, float(reward), terminated)} as "
            f"(successor, reward, terminated), where the table has {listed[:4]}"
        )

    def place(self, state: int, action: int) -> str:
        return f"in state {self.states.names[state]!r}, action {self.actions.names[action]!r},"

    def note_age(self, age: int, truncated: bool, terminated: bool) -> None:
        if truncated:
            self.own_limit = min(age, self.own_limit or age)
        elif not terminated:
            self.longest = max(self.longest, age)
        if self.own_limit and self.longest >= self.own_limit:
            raise Refusal(f"step truncated one episode after {self.own_limit} steps, but not all")

    def look_for_a_limit(self) -> None:
        """Stay alive for as long as possible, to see whether the environment counts its steps."""
        distance: dict[int, float] = collections.defaultdict(float)
        length, last = min(self.task.max_steps, _LEAST_STEPS), self.steps + 2 * _LEAST_STEPS
        while self.own_limit is None and self.longest < length and self.steps < last:
            self.episode(distance, length, stalling=True)

    def reachable(self) -> Iterator[tuple[int, int, _Outcome]]:
        """What can happen within the step limit, from where `reset` starts."""
        frontier = set(np.flatnonzero(starts_seen(self.env, self.states)).tolist())
        reached, left = set(frontier), min(self.task.max_steps, self.own_limit or math.inf)
        while frontier and left:
            found = [
                (state, action, outcome)
                for state in frontier
                for action, outcomes in self.row(state).items()
                for outcome, chance in outcomes.items()
                if chance >= _RARE
            ]
            yield from found
            frontier = {x.successor for _, _, x in found if not x.terminates} - reached
            reached, left = reached | frontier, left - 1

    def check_every_kind_was_seen(self, unseen: set[tuple[int, int, _Outcome]]) -> None:
        """A large table is not seen whole, but each sign of reward and of ending must be."""
        seen = {(np.sign(x.reward), x.terminates) for _, _, x in self.counts}
        for state, action, outcome in sorted(unseen):
            if (np.sign(outcome.reward), outcome.terminates) not in seen:
                raise Refusal(
                    f"{self.steps:,} steps of play never got to try a reward like the "
                    f"{outcome.reward:g} {self.place(state, action).rstrip(',')}"
                )

    def check_frequencies(self) -> None:
        """Of each state and action, and of all those together that have the same probabilities."""
        pooled: dict[tuple[float, ...], Any] = collections.defaultdict(int)
        for state, row in self.rows.items():
            for action, outcomes in row.items():
                counts = np.array([self.counts[state, action, outcome] for outcome in outcomes])
                chances = tuple(outcomes.values())
                if len(counts) == 1 or not counts.any():
                    continue
                pooled[chances] += counts
                for seen in counts, pooled[chances]:
                    if is_surprising(seen, chances):
                        raise Refusal(
                            f"{self.place(state, action)} and where else the table has the "
                            f"probabilities {np.round(chances, 3)}, step gave the counts {seen}"
                        )
