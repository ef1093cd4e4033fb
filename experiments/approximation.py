"""Under function approximation, does VDBE keep exploring, and is VDBE-Softmax more reliable?

The task is the cliff at twice the resolution. Blocks of 2 × 2 cells can express a good policy,
but not its values, so their errors never vanish. The table is the control.
"""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from output import keep_last_legend, log_returns, save

import jaxvdbe as vd
from jaxvdbe.analysis.plots import style

SIGMAS, LAST = np.geomspace(0.001, 10, 9), 200
ROWS = ["." * 24] * 6 + [".." + "C" * 20 + "GG", "S." + "C" * 20 + "GG"]

env = vd.envs.gridworld("\n".join(ROWS), step_reward=-1, goal_reward=-1, max_steps=200)
learners = {
    "Table": vd.QLearning(0.3, 1),
    "Blocks of 2 × 2": vd.LinearQLearning(0.3, 1, features=vd.aggregate(env, 2)),
}
strategies = [vd.VDBE(SIGMAS), vd.VDBESoftmax(SIGMAS)]
results = vd.study(
    env, learners, strategies, episodes=2000, seeds=200, bin=LAST, record="exploration"
)

figure, tables = Figure(figsize=(10, 6.5), layout="constrained"), []
above, below = figure.subplots(2, 2, sharex=True, sharey="row")
for label, top, bottom in zip(learners, above, below, strict=True):
    vd.plots.sensitivity(results[label], top, last=LAST).set(
        title=f"Q-learning: {label}", xlabel=""
    )
    for pair, look in zip(
        results[label].values(), style.line_styles(2, ordered=False), strict=True
    ):
        rate = vd.stats.estimate(pair.exploration.isel(episode=-1))
        bottom.plot(
            SIGMAS, rate.mean, marker=style.MARKERS[len(bottom.lines)], markersize=4, **look
        )
        table = vd.stats.summary(pair, last=LAST).query("window != 'all'")
        tables.append(
            table[["learner", "strategy", "sigma", "mean", "se"]].assign(exploration=rate.mean)
        )
    style.dress(bottom, "σ", f"Exploration rate, last {LAST} episodes")
keep_last_legend(above)
log_returns(above[0], [-25, -50, -100, -300, -1000])
save("approximation", figure, pd.concat(tables))
