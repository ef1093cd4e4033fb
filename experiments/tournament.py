"""All strategies on six tasks, with Q-learning. It needs the gymnasium extra."""

import numpy as np
import pandas as pd
from changing_maze import ChangingMaze
from matplotlib.figure import Figure
from output import save

import jaxvdbe as vd
from jaxvdbe.analysis.plots.style import OKABE_ITO, display_name

EPSILONS = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1]
SCALES = np.geomspace(0.0001, 100, 7)
STRATEGIES = [
    vd.Greedy(),
    vd.EpsilonGreedy(EPSILONS),
    vd.DecayingEpsilon(1, [0.5, 0.8, 0.9, 0.97, 0.99, 0.997, 0.999]),
    vd.Softmax(SCALES),
    vd.MaxBoltzmann(EPSILONS),
    vd.Mellowmax(1 / SCALES),
    vd.UCB(SCALES),
    vd.EpsilonBMC(100 * SCALES),
    vd.VDBE(SCALES),
    vd.VDBESoftmax(SCALES),
]
TASKS = {  # The task, the learner, episodes and seeds.
    "Cliff": (vd.envs.cliff_walking(), vd.QLearning(0.8, 1), 400, 400),
    "Bandit world": (vd.envs.bandit_world(), vd.QLearning(0.1, 0.9), 400, 400),
    "10-armed testbed": (vd.envs.testbed(), vd.QLearning(1, alpha_decay=1), 1000, 4000),
    "FrozenLake 8 × 8": (
        vd.envs.from_gymnasium("FrozenLake8x8-v1"),
        vd.QLearning(0.1, 0.99),
        4000,
        100,
    ),
    "Taxi": (vd.envs.from_gymnasium("Taxi-v4"), vd.QLearning(0.5, 0.99), 1000, 100),
    "Changing maze": (ChangingMaze(), vd.QLearning(0.5, 0.99), 400, 400),
}


def standings(env, learner, episodes, seeds):
    results = vd.study(env, learner, STRATEGIES, episodes=episodes, seeds=seeds, bin=episodes)
    best, worst, every = (
        vd.stats.best(results),
        vd.stats.worst_case(results),
        vd.stats.summary(results),
    )
    every, top = every[every.window == "all"], best["mean"].max()
    near_top = (every["mean"] >= top - 0.05 * abs(top)).groupby(every.strategy).mean()
    return pd.DataFrame(
        {
            "strategy": best.strategy,
            "setting": best.loc[:, :"seeds"].iloc[:, 2:-1].max(axis=1),
            "at_edge": best.at_edge != "",
            "best": best["mean"],
            "se": best.se,
            "worst": worst["mean"],
            "near_own_best": worst.near_best,
            "near_best_of_all": near_top[best.strategy].values,
        }
    )


def draw(ax, table):
    places, (blue, vermilion) = -np.arange(len(table)), OKABE_ITO[:2]
    ax.hlines(places, table.worst, table.best, color="0.75", zorder=1)
    ax.plot(table.worst, places, "x", color=vermilion, label="worst setting")
    label = "best setting, on fresh seeds, ± 2 standard errors"
    ax.errorbar(
        table.best, places, xerr=2 * table.se, fmt="o", color=blue, markersize=4, label=label
    )
    ax.axvline(table.best.max(), color=blue, linewidth=0.5, linestyle=":")
    ax.set_yticks(places, map(display_name, table.strategy))
    for place, share in zip(places, table.near_best_of_all, strict=True):
        ax.text(
            1.14, place, f"{share:.0%}", transform=ax.get_yaxis_transform(), ha="right", va="center"
        )
    ax.spines[["top", "right"]].set_visible(False)


figure, tables = Figure(figsize=(12.5, 7.2), layout="constrained"), []
for (name, task), ax in zip(TASKS.items(), figure.subplots(2, 3, sharey=True).flat, strict=True):
    table = standings(*task)
    draw(ax, table)
    ax.set(title=name, xlabel="Mean return, all episodes")
    if table.best.max() < 0:
        ticks = [
            x
            for x in (-25, -50, -100, -200, -500, -1000)
            if table.worst.min() * 1.2 < x < table.best.max() / 1.3
        ]
        ax.set_xscale("symlog", linthresh=1)
        ax.set_xticks(ticks, [f"−{-x}" for x in ticks])
        ax.set_xlim(1.15 * table.worst.min(), table.best.max() / 1.15)
    tables.append(table.assign(task=name)[["task", *table]])
figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
figure.suptitle(
    "Each strategy's range, and the share of its grid within 5% of the best of all strategies"
)
save("tournament", figure, pd.concat(tables))
