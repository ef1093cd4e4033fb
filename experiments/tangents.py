"""Return against σ in the bandit world, with the tangents that `vd.gradient` estimates."""

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from output import save

import jaxvdbe as vd

env, learner = vd.envs.bandit_world(), vd.QLearning(0.1, 0.9)
grid = vd.VDBESoftmax(np.geomspace(0.005, 200, 41))
curve = vd.sweep(env, learner, grid, episodes=400, seeds=1000, bin=400)

figure, rows = Figure(figsize=(7.5, 4.5), layout="constrained"), []
ax, reach = vd.plots.sensitivity(curve, figure.subplots(), optimum=False), np.array([-0.6, 0.6])
for sigma in 0.01, 0.04, 0.2, 1, 4, 15, 100:
    agent = learner, vd.VDBESoftmax(sigma)
    found = vd.gradient(jax.random.key(1), env, *agent, over="sigma", episodes=400, seeds=2000)
    value, slope, error = map(
        float, (found.value, sigma * found.gradient["sigma"], sigma * found.se["sigma"])
    )
    x, bounds = sigma * np.exp(np.linspace(*reach, 3)), np.linspace(*reach, 3)
    (line,) = ax.plot(x, value + slope * bounds, color="#D55E00", marker="o", markevery=[1])
    ax.fill_between(
        x,
        *(value + (slope + k * error) * bounds for k in (-2, 2)),
        color="#D55E00",
        alpha=0.25,
        linewidth=0,
    )
    rows.append({"sigma": sigma, "mean_return": value, "slope_in_log_sigma": slope, "se": error})
labels = "sweep, 1,000 seeds", "paired gradient on other seeds, ± 2 standard errors"
ax.legend([ax.lines[0], line], labels, frameon=False, loc="lower center")
ax.set_title("Q-learning with VDBE-Softmax in the bandit world")
save("tangents", figure, pd.DataFrame(rows))
