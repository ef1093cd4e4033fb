"""The paths of `vd.tune` in the bandit world, from both ends of the range."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from output import save

import jaxvdbe as vd
from jaxvdbe.analysis.plots import style

ENV, LEARNER, TRIES = vd.envs.bandit_world(), vd.QLearning(0.1, 0.9), 50
CASES = [  # With a grid around the best value, and the seeds that resolve it.
    ("VDBE-Softmax", vd.VDBESoftmax, "sigma", np.geomspace(0.3, 3, 21), 1000),
    ("Softmax", vd.Softmax, "tau", np.geomspace(1.5, 2.9, 12), 10_000),
]


def best_percent(kind, grid, seeds):
    """The ends of the range whose mean return is within 1% of the best, interpolated."""
    result = vd.sweep(ENV, LEARNER, kind(grid), episodes=400, seeds=seeds, bin=400)
    fine = np.geomspace(grid[0], grid[-1], 1000)
    means = np.interp(fine, grid, result.returns.mean(["seed", "episode"]))
    return fine[means >= 0.99 * means.max()][[0, -1]]


def paths(kind, name, start):
    options = {"over": name, "episodes": 400, "runs": 640, "progress": False}
    tries = (vd.tune(ENV, LEARNER, kind(start), seed=seed, **options) for seed in range(TRIES))
    return np.array([tuned.path[name] for tuned in tries])


figure, rows = Figure(figsize=(10, 4), layout="constrained"), []
for ax, (title, kind, name, *grid) in zip(figure.subplots(1, 2, sharey=True), CASES, strict=True):
    low, high = best_percent(kind, *grid)
    band = ax.axhspan(low, high, color="0.85", linewidth=0)
    for start, colour in zip((0.04, 100), style.OKABE_ITO, strict=False):
        found = paths(kind, name, start)
        ax.plot(found[:10].T, color=colour, linewidth=0.8)
        inside = ((low <= found[:, -1]) & (found[:, -1] <= high)).sum()
        rows.append((name, start, low, high, inside, TRIES))
    ax.set(yscale="log", title=f"{title}: ten tries from each start")
    ax.legend([band], ["within 1% of the best return"], frameon=False)
    style.dress(ax, "Iteration, of 16 runs", style.symbol(name))
columns = "parameter", "start", "low", "high", "inside", "tries"
save("tuner_path", figure, pd.DataFrame(rows, columns=columns))
