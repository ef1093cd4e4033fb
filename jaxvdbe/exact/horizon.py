"""The best return within the step limit, in float64 on the host."""

import numpy as np

from jaxvdbe.envs.base import Environment
from jaxvdbe.exact.policies import require_tabular


def optimal_return(env: Environment) -> float:
    """The highest expected undiscounted return of an episode, within the step limit.

    The policy that reaches it may depend on the steps that are left.
    """
    task = require_tabular(env, "optimal_return")
    probability, reward = np.asarray(task.probability, float), np.asarray(task.reward, float)
    mean_reward = np.where(task.valid_actions, (probability * reward).sum(-1), -np.inf).T.copy()
    onward = np.where(task.terminates, 0, probability).T.copy()  # [outcome, action, state]
    successor, values = np.asarray(task.successor, np.intp).T.copy(), np.zeros(task.states)
    for _ in range(task.max_steps):
        values, previous = (mean_reward + (onward * values[successor]).sum(0)).max(0), values
        if np.array_equal(values, previous):
            break
    return float(np.dot(task.start_probability, values[task.start_states]))
