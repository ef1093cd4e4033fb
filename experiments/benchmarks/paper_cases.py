"""The paper's 16 cases against the yardstick, and the whole reproduction from cold."""

import tempfile

import numpy as np
from commands import timed_command
from timing import heading, in_numba, in_plain_jax, row, side_by_side, swept

from jaxvdbe.paper.experiments import BANDITS, CLIFF, EPISODES, LEARNERS, STRATEGIES


def paper():
    columns = "Task", "Learner", "Strategy", "sweep", "Numba", "Plain JAX", "× Numba", "× plain"
    heading("The paper's 16 cases, in million steps a second", *columns)
    ratios, numba_seconds = [], 0
    for experiment in CLIFF, BANDITS:
        env, options = experiment.task(), {"episodes": EPISODES, "seeds": experiment.seeds}
        for strategy, grid in STRATEGIES.items():
            for learner, kind in LEARNERS.items():
                arguments = env, kind(experiment.alpha, experiment.gamma), grid
                timed = side_by_side(swept(*arguments, **options), in_numba(*arguments, **options))
                timed += side_by_side(
                    in_plain_jax(*arguments, episodes=EPISODES, seeds=16), repeats=1
                )
                ours, numba, plain = (np.sum(steps, dtype=float) / t / 1e6 for t, steps in timed)
                ratios.append((ours / numba, ours / plain))
                numba_seconds += timed[1][0]
                row(experiment.title, learner, strategy, ours, numba, plain, *ratios[-1])
    row("Geometric mean", *[""] * 5, *np.exp(np.log(ratios).mean(0)))
    heading("`jaxvdbe reproduce`", "Programs", "Seconds", "× Numba's warm time", "Peak MB")
    with tempfile.TemporaryDirectory() as folder:
        for state in "to compile", "cached":
            took, peak = timed_command(folder, "reproduce", "--out", "figures")
            row(state, took, took / numba_seconds, peak)
