"""The obvious JAX program: `vmap` over runs, `scan` over episodes, a `while_loop` over steps."""

import functools

import jax
import jax.numpy as jnp
from jax import lax


def run(key, parameter, tables, alpha, gamma, *, learner, strategy, episodes):
    """One run on a task with one start and one outcome for each action."""
    _, successor, reward, noise, choices, starts, max_steps = tables
    states, width, _ = successor.shape

    def act(key, q, epsilon, state):
        valid = jnp.arange(width) < choices[state]
        row = jnp.where(valid, q[state], -jnp.inf)
        if strategy == "softmax":
            return jax.random.categorical(key, row / parameter)
        spread = row.max() - jnp.where(valid, row, jnp.inf).min()
        soft = 2 * row / jnp.where(spread > 0, spread, 1)
        explore = jax.nn.softmax(soft) if strategy == "vdbe_softmax" else valid / valid.sum()
        rate, best = epsilon[state] if "vdbe" in strategy else parameter, row == row.max()
        return jax.random.choice(key, width, p=rate * explore + (1 - rate) * best / best.sum())

    def step(carry):
        key, q, epsilon, state, action, age, total, _ = carry
        key, for_reward, for_action = jax.random.split(key, 3)
        at = state, action, 0
        ahead, r = successor[at], reward[at] + noise[at] * jax.random.normal(for_reward)
        following = act(for_action, q, epsilon, ahead)
        best = jnp.where(jnp.arange(width) < choices[ahead], q[ahead], -jnp.inf).max()
        future = jnp.where(ahead < 0, 0, q[ahead, following] if learner == "sarsa" else best)
        change = alpha * (r + gamma * future - q[state, action])
        q = q.at[state, action].add(change)
        if "vdbe" in strategy:
            target = jnp.tanh(abs(change) / (2 * parameter))
            epsilon = epsilon.at[state].add((target - epsilon[state]) / choices[state])
        if learner != "sarsa":
            following = act(for_action, q, epsilon, ahead)
        return key, q, epsilon, ahead, following, age + 1, total + r, ahead < 0

    def episode(tables, key):
        key, first = jax.random.split(key)
        start = key, *tables, starts[0], act(first, *tables, starts[0]), 0, 0.0, False
        end = lax.while_loop(lambda carry: ~carry[7] & (carry[5] < max_steps), step, start)
        return end[1:3], (end[6], end[5])

    empty = jnp.zeros((states, width)), jnp.ones(states)
    returns, lengths = lax.scan(episode, empty, jax.random.split(key, episodes))[1]
    return returns, lengths.sum()


@functools.partial(jax.jit, static_argnames=("learner", "strategy", "seeds", "episodes"))
def sweep(tables, learner, strategy, parameters, *, seeds, episodes, alpha, gamma):
    """`returns[setting, seed, episode]` and `steps[setting, seed]`."""
    one = functools.partial(run, learner=learner, strategy=strategy, episodes=episodes)
    over_seeds = jax.vmap(lambda key, x: one(key, x, tables, alpha, gamma), (0, None))
    keys = jax.random.split(jax.random.key(0), seeds)
    return jax.vmap(over_seeds, (None, 0))(keys, jnp.asarray(parameters, float))
