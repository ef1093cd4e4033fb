"""What the benchmarks share: timing side by side, tables, and a few inputs."""

import functools
import time

import jax
import numpy as np
import plain_jax
import yardstick

import jaxvdbe as vd
from jaxvdbe.core.component import fields, snake_name

KEY = jax.random.key(0)


def side_by_side(*functions, repeats=3):
    """The best (seconds, result) of each function, warm, with the calls interleaved."""
    results, best = (
        [jax.block_until_ready(function()) for function in functions],
        [np.inf] * len(functions),
    )
    for _ in range(repeats):
        for i, function in enumerate(functions):
            start = time.perf_counter()
            jax.block_until_ready(function())
            best[i] = min(best[i], time.perf_counter() - start)
    return list(zip(best, results, strict=True))


def seconds(function, repeats=2):
    return side_by_side(function, repeats=repeats)[0][0]


def once(function):
    start = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - start


def rates(*functions, repeats=3):
    """Million steps a second, of functions that return the steps of their runs."""
    timed = side_by_side(*functions, repeats=repeats)
    return [np.sum(np.asarray(steps), dtype=np.int64) / took / 1e6 for took, steps in timed]


def swept(env, learner, strategy, **options):
    return lambda: vd.sweep(env, learner, strategy, progress=False, **options).steps.values


def _on_peer(peer, env, learner, strategy, *, episodes, seeds):
    """The same sweep on another implementation. The strategy's first field holds the values."""
    tables, names = yardstick.Tables.of(env), [snake_name(type(x)) for x in (learner, strategy)]
    values = np.atleast_1d(getattr(strategy, fields(strategy)[0].name))
    options = {"alpha": learner.alpha, "gamma": learner.gamma, "episodes": episodes, "seeds": seeds}
    return lambda: peer.sweep(tables, *names, values, **options)[1]


in_numba = functools.partial(_on_peer, yardstick)
in_plain_jax = functools.partial(_on_peer, plain_jax)


def maze(states, max_steps=1000):
    """A square with a fifth of its cells walled at random."""
    side = round(states**0.5)
    cells = np.random.default_rng(states).choice([".", "#"], (side, side), p=[0.8, 0.2])
    cells[:3, :3] = cells[-3:, -3:] = "."
    cells[0, 0], cells[-1, -1] = "S", "G"
    return vd.envs.gridworld("\n".join(map("".join, cells)), step_reward=-1, max_steps=max_steps)


def heading(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    def text(cell):
        if isinstance(cell, str):
            return cell
        return f"{cell:,.0f}" if abs(cell) >= 100 else f"{cell:.3g}"

    print("| " + " | ".join(map(text, cells)) + " |", flush=True)
