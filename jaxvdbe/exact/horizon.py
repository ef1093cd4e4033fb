"""The best return within the step limit, in float64 on the host."""

from typing import NamedTuple

import numpy as np

from jaxvdbe.core.checks import check_not_traced
from jaxvdbe.envs.base import Environment
from jaxvdbe.envs.tabular import TabularTask
from jaxvdbe.exact.policies import require_tabular

_ROUNDING = 8 * np.finfo(float).eps
_FIRST_MARK = 256
"""A shorter episode is worked through without looking for a cycle."""


def optimal_return(env: Environment) -> float:
    """The highest expected undiscounted return of an episode, within the step limit.

    The policy that reaches it may depend on the steps that are left.
    """
    task = require_tabular(env, "optimal_return")
    check_not_traced("the task", task)
    optimum = optimum_within(task, task.max_steps)
    assert optimum is not None
    return optimum


class _Induction(NamedTuple):
    """The tables of a task, in the order that is quickest to go through."""

    reward: np.ndarray  # [action, state], the mean, or -∞ for an invalid action
    onward: np.ndarray  # [outcome, action, state], the probability, or 0 if it terminates
    successor: np.ndarray

    def expected(self, values: np.ndarray) -> np.ndarray:
        return (self.onward * values[self.successor]).sum(0)

    def back_up(self, values: np.ndarray, steps: int = 1) -> np.ndarray:
        """V ← max E[r + V(s')], that many times."""
        for _ in range(steps):
            values = (self.reward + self.expected(values)).max(0)
        return values

    def keeps_gaining(self, values: np.ndarray, gain: np.ndarray, period: int) -> bool:
        """Whether each further `period` steps add `gain` [state] again.

        The next ones must, and no action may lead to states that gain more, or it would one day
        overtake the best.
        """
        best_ahead = np.where(np.isfinite(self.reward), self.expected(gain), -np.inf).max(0)
        if (best_ahead - gain > period * _ROUNDING * (abs(values) + abs(gain))).any():
            return False
        return _is_same(self.back_up(values, period) - values, gain, period * values)


def optimum_within(task: TabularTask, rounds: int) -> float | None:
    """`optimal_return` by backward induction, or None if that takes more than `rounds` steps.

    Once the values grow in a cycle, all whole cycles that are left are added at once. The cycle is
    found as by Brent's method: against a mark that moves on at each power of 2.
    """
    probability, reward = np.asarray(task.probability, float), np.asarray(task.reward, float)
    induction = _Induction(
        np.where(task.valid_actions, (probability * reward).sum(-1), -np.inf).T.copy(),
        np.where(task.terminates, 0, probability).T.copy(),
        np.asarray(task.successor, np.intp).T.copy(),
    )
    values, mark = np.zeros(task.states), None
    for step in range(1, min(rounds, task.max_steps) + 1):
        values, previous = induction.back_up(values), values
        change, left = values - previous, task.max_steps - step
        if not (left and change.any()):
            break
        # Over a short stretch, a change that fades slowly would look the same.
        if mark and 2 * step >= 3 * mark.step and _is_same(change, mark.change, values):
            period, gain = step - mark.step, values - mark.values
            gain[abs(gain) <= period * _ROUNDING * abs(values)] = 0  # These values have settled.
            if induction.keeps_gaining(values, gain, period):
                values = induction.back_up(values + left // period * gain, left % period)
                break
            mark = None
        if step >= _FIRST_MARK and step.bit_count() == 1:
            mark = _Mark(step, values, change)
    else:
        return None
    return float(np.dot(task.start_probability, values[task.start_states]))


class _Mark(NamedTuple):
    step: int
    values: np.ndarray
    change: np.ndarray


def _is_same(first: np.ndarray, second: np.ndarray, values: np.ndarray) -> bool:
    """Up to the rounding of each state's own value, since one state may dwarf the others."""
    return bool((abs(first - second) <= _ROUNDING * (abs(values) + abs(second))).all())
