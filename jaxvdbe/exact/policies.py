"""The exact return of a policy."""

from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxvdbe.core.errors import Refusal
from jaxvdbe.core.settings import is_traced, usual_settings
from jaxvdbe.core.traced import nan_unless, possible
from jaxvdbe.envs.base import Environment
from jaxvdbe.envs.tabular import TabularTask

_SUM_TOLERANCE = 0.02


def require_tabular(env: Environment, what: str) -> TabularTask:
    if not follows_its_tables(env):
        raise Refusal(f"{what} needs a task that is given by tables, not {type(env).__name__}")
    return cast(TabularTask, env)


def follows_its_tables(env: Environment) -> bool:
    """A subclass with moves of its own does not, and its tables' values would not be its values."""
    moves = "reset", "step", "valid"
    return all(getattr(type(env), name, None) is getattr(TabularTask, name) for name in moves)


@usual_settings()
def expected_return(env: Environment, policy: Any) -> Array:
    """The expected undiscounted return of an episode, within the step limit.

    `policy` holds probabilities [state, action], or one action for each state. Where some actions
    are invalid, it is conditioned on the valid ones. The rows of states in which it never gets to
    act, such as end states, are not read. `jax.grad`, `jit` and `vmap` accept this, and under them
    a policy or a task that is impossible gives NaN.
    """
    task = require_tabular(env, "expected_return")
    policy = jnp.asarray(policy) if is_traced(policy) else np.asarray(policy)
    if policy.shape == (task.states,) and jnp.issubdtype(policy.dtype, jnp.integer):
        policy = policy[:, None] == np.arange(task.actions)[None]
    if policy.shape != (task.states, task.actions):
        raise Refusal(
            f"policy must be shaped [state, action] = [{task.states}, {task.actions}], or hold "
            f"an integer action for each state, got {list(policy.shape)}"
        )
    xp: Any = jnp if is_traced((task, policy)) else np
    is_distribution = (policy >= 0).all(1) & (abs(policy.sum(1) - 1) < _SUM_TOLERANCE)
    is_proper = is_distribution & ((policy > 0) & task.valid_actions).any(1)
    proper = xp.where(is_proper[:, None], policy, 1.0)
    if xp is np and is_proper.all():
        return policy_return(task, proper)
    faulty = _acts_without_a_rule(task, proper, is_proper)
    if is_traced(faulty):
        return nan_unless(~faulty.any() & possible(task), policy_return(task, proper))
    if faulty.any():
        state = int(faulty.argmax())
        fault = "takes only invalid actions" if is_distribution[state] else "is no distribution"
        raise Refusal(f"policy of state {state} {fault}: {policy[state].astype(float)}")
    return policy_return(task, proper)


@jax.jit
def _acts_without_a_rule(task: TabularTask, policy: Array, is_proper: Array) -> Array:
    """The states [state] that an episode can get to, and whose row is not proper."""
    taken = (policy > 0) & task.valid_actions & is_proper[:, None]
    goes_on = taken[..., None] & (task.probability > 0) & ~task.terminates

    def one_step_further(search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        reached, _, steps = search
        further = reached.at[task.successor].max(goes_on & reached[:, None, None])
        return further, (further != reached).any(), steps + 1

    def goes_further(search: tuple[Array, Array, Array]) -> Array:
        return search[1] & (search[2] < task.max_steps)

    starts = jnp.zeros(task.states, bool).at[task.start_states].set(True)
    search = starts, ~is_proper.all(), jnp.int32(1)
    reached = lax.while_loop(goes_further, one_step_further, search)[0]
    return reached & ~is_proper


@jax.jit
def policy_return(task: TabularTask, policy: Array) -> Array:
    """Backward induction: V ← Σ π(a | s) E[r + V(s')], once for each step of the limit.

    It adds each step's change of V, with Kahan's compensation. Rounding in the sums, and in
    probabilities that miss 1 by a last bit, would otherwise add up to 1% in a million steps.
    """
    policy = jnp.where(task.valid_actions, policy, 0.0)
    policy = policy / policy.sum(1, keepdims=True)
    weights = (policy[..., None] * task.probability).reshape(task.states, -1)
    reward = (weights * task.reward.reshape(weights.shape)).sum(1)
    terminates = task.terminates.reshape(weights.shape)
    onward, ending = jnp.where(terminates, 0, weights).T, jnp.where(terminates, weights, 0).sum(1)
    successor = task.successor.reshape(weights.shape).T

    @jax.checkpoint
    def back_up(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        values, lost = carry
        change = reward + (onward * (values[successor] - values[None])).sum(0) - ending * values
        following = values + (change - lost)
        return (following, following - values - (change - lost)), None

    zeros = jnp.zeros_like(reward)
    (values, _), _ = lax.scan(back_up, (zeros, zeros), length=task.max_steps)
    return (task.start_probability * values[task.start_states]).sum()
