"""The speed to beat: the paper's loop as a tuned Numba kernel on all cores.

One scalar loop for each run, specialised at compile time, with the cheap SplitMix64 generator.
It branches where a vector program cannot: a greedy step takes no exponential.
"""

import functools
from typing import NamedTuple

import numba
import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32
from numpy import uint64 as u64

FAST = {"fastmath": True, "error_model": "numpy"}


class Tables(NamedTuple):
    """A tabular task whose valid actions come first, and whose starts are equally likely."""

    cumulative: np.ndarray
    successor: np.ndarray  # -1 ends the episode
    reward: np.ndarray
    noise: np.ndarray
    choices: np.ndarray  # [state]
    starts: np.ndarray
    max_steps: int

    @classmethod
    def of(cls, task):
        noise = np.zeros_like(task.reward) if task.reward_noise is None else task.reward_noise
        return cls(
            task.probability.cumsum(-1).astype(f32),
            np.where(task.terminates, -1, task.successor).astype(i32),
            task.reward.astype(f32),
            noise.astype(f32),
            task.valid_actions.sum(1).astype(i32),
            task.start_states,
            task.max_steps,
        )


@numba.njit(inline="always")
def two_uniforms(counter):
    counter += u64(0x9E3779B97F4A7C15)
    mixed = (counter ^ (counter >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> u64(27))) * u64(0x94D049BB133111EB)
    mixed ^= mixed >> u64(31)
    unit = f32(2**-24)
    return counter, f32(i32(mixed & u64(0xFFFFFF))) * unit, f32(i32(mixed >> u64(40))) * unit


def make_policy(strategy, width):
    """A compiled function that draws an action from the uniform numbers u and v."""
    adaptive, raw = strategy.startswith("vdbe"), strategy == "softmax"
    uniform = not strategy.endswith("softmax")

    @numba.njit(inline="always", **FAST)
    def policy(q, state, choices, parameter, epsilon, u, v, sums):
        top = q[state, 0]
        for a in range(1, width):
            top = max(top, q[state, a])
        if raw or u < (epsilon[state] if adaptive else parameter):
            if uniform:
                return i32(v * f32(choices))
            bottom = top
            for a in range(choices):
                bottom = min(bottom, q[state, a])
            stretch = f32(2) / (top - bottom) if top > bottom else f32(0)
            beta, total = f32(1) / parameter if raw else stretch, f32(0)
            for a in range(choices):
                total += np.exp((q[state, a] - top) * beta)
                sums[a] = total
            passed = 0
            for a in range(choices - 1):
                passed += sums[a] <= total * v
            return i32(passed)
        ties = best = 0
        for a in range(width):
            ties += q[state, a] == top
            best = a if q[state, a] == top else best
        if ties > 1:
            rank = i32(v * f32(ties))
            for a in range(width):
                if q[state, a] == top:
                    if rank == 0:
                        return i32(a)
                    rank -= 1
        return i32(best)

    return policy


@functools.cache
def make_kernel(learner, strategy, width, outcomes, masked, noisy):
    sarsa, adaptive = learner == "sarsa", strategy.startswith("vdbe")
    policy = make_policy(strategy, width)

    @numba.njit(parallel=True, **FAST)
    def kernel(
        cumulative, successor, reward, noise, choices, starts, max_steps,
        parameters, seeds, episodes, alpha, gamma,
    ):  # fmt: skip
        settings, states = len(parameters), len(choices)
        returns = np.zeros((settings, seeds, episodes), f32)
        steps = np.zeros((settings, seeds), np.int64)
        for run in numba.prange(settings * seeds):
            setting, seed = np.int64(run) % settings, np.int64(run) // settings
            parameter, rng, taken = parameters[setting], u64(run + 1) * u64(0xD1342543DE82EF95), 0
            q, epsilon = np.zeros((states, width), f32), np.ones(states, f32)
            sums = np.zeros(width, f32)
            for s in range(states):
                q[s, choices[s] :] = -1e30
            for episode in range(episodes):
                rng, u, v = two_uniforms(rng)
                s, earned = starts[i32(u * f32(len(starts)))], f32(0)
                rng, u, v = two_uniforms(rng)
                a = policy(q, s, choices[s] if masked else width, parameter, epsilon, u, v, sums)
                for _ in range(max_steps):
                    taken += 1
                    outcome = 0
                    if outcomes > 1:
                        rng, u, v = two_uniforms(rng)
                        for k in range(outcomes - 1):
                            outcome += cumulative[s, a, k] <= u
                    s2, r = successor[s, a, outcome], reward[s, a, outcome]
                    if noisy and noise[s, a, outcome] > 0:
                        rng, u, v = two_uniforms(rng)
                        radius = np.sqrt(f32(-2) * np.log(f32(1) - u))
                        r += noise[s, a, outcome] * radius * np.cos(f32(2 * np.pi) * v)
                    earned += r
                    rng, u, v = two_uniforms(rng)
                    count, future, a2 = choices[s2] if masked else width, f32(0), i32(0)
                    if s2 >= 0 and sarsa:
                        a2 = policy(q, s2, count, parameter, epsilon, u, v, sums)
                        future = q[s2, a2]
                    elif s2 >= 0:
                        future = q[s2, 0]
                        for k in range(1, width):
                            future = max(future, q[s2, k])
                    change = alpha * (r + gamma * future - q[s, a])
                    q[s, a] += change
                    if adaptive:
                        fade = np.exp(-abs(change) / parameter)
                        gap = (f32(1) - fade) / (f32(1) + fade) - epsilon[s]
                        epsilon[s] += gap / f32(choices[s] if masked else width)
                    if s2 < 0:
                        break
                    if not sarsa:
                        a2 = policy(q, s2, count, parameter, epsilon, u, v, sums)
                    s, a = s2, a2
                returns[setting, seed, episode] = earned
            steps[setting, seed] = taken
        return returns, steps

    return kernel


def sweep(tables, learner, strategy, parameters, *, seeds, episodes, alpha, gamma):
    """`returns[setting, seed, episode]` and `steps[setting, seed]`."""
    _, width, outcomes = tables.successor.shape
    masked, noisy = bool((tables.choices < width).any()), bool(tables.noise.any())
    kernel = make_kernel(learner, strategy, width, outcomes, masked, noisy)
    return kernel(*tables, np.asarray(parameters, f32), seeds, episodes, f32(alpha), f32(gamma))
