"""The exact return of a policy."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxvdbe.core.settings import is_traced, usual_settings
from jaxvdbe.envs.base import Environment
from jaxvdbe.envs.tabular import TabularTask


def require_tabular(env: Environment, what: str) -> TabularTask:
    if not isinstance(env, TabularTask):
        raise ValueError(f"{what} needs a task that is given by tables, not {type(env).__name__}")
    return env


@usual_settings()
def expected_return(env: Environment, policy: Any) -> Array:
    """The expected undiscounted return of an episode, within the step limit.

    `policy` holds probabilities [state, action], or one action for each state. Where some actions
    are invalid, it is conditioned on the valid ones. `jax.grad`, `jit` and `vmap` accept this.
    """
    task = require_tabular(env, "expected_return")
    policy = jnp.asarray(policy) if is_traced(policy) else np.asarray(policy)
    if policy.shape == (task.states,) and jnp.issubdtype(policy.dtype, jnp.integer):
        policy = policy[:, None] == np.arange(task.actions)[None]
    if policy.shape != (task.states, task.actions):
        raise ValueError(
            f"policy must be shaped [state, action] = [{task.states}, {task.actions}], or hold "
            f"an integer action for each state, got {list(policy.shape)}"
        )
    if not is_traced((task, policy)):
        _check_probabilities(policy, task.valid_actions)
    return policy_return(task, jnp.asarray(policy, float))


def _check_probabilities(policy: np.ndarray, valid: np.ndarray) -> None:
    proper = (policy >= 0).all(1) & (abs(policy.sum(1) - 1) < 0.02)
    for state in np.flatnonzero(~proper):
        raise ValueError(
            f"policy of state {state} is no distribution: {policy[state].astype(float)}"
        )
    for state in np.flatnonzero(~(policy * valid).any(1)):
        raise ValueError(f"policy of state {state} takes only invalid actions")


@jax.jit
def policy_return(task: TabularTask, policy: Array) -> Array:
    """Backward induction: V ← Σ π(a | s) E[r + V(s')], once for each step of the limit."""
    if task.valid_bits is not None:
        policy = policy * task.valid_actions
        policy = policy / policy.sum(1, keepdims=True)
    weights = (policy[..., None] * task.probability).reshape(task.states, -1)
    reward = (weights * task.reward.reshape(weights.shape)).sum(1)
    onward = jnp.where(task.terminates.reshape(weights.shape), 0, weights).T
    successor = task.successor.reshape(weights.shape).T

    @jax.checkpoint
    def back_up(values: Array, _: None) -> tuple[Array, None]:
        return reward + (onward * values[successor]).sum(0), None

    values, _ = lax.scan(back_up, jnp.zeros_like(reward), length=task.max_steps)
    return (task.start_probability * values[task.start_states]).sum()
