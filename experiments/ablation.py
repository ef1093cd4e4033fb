"""Does VDBE-Softmax gain from adapting ε, or from exploring by Softmax?"""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from output import keep_last_legend, log_returns, save

import jaxvdbe as vd
from jaxvdbe.analysis.plots.style import display_name
from jaxvdbe.paper.experiments import BANDITS, CLIFF, EPISODES, LEARNERS

EPSILONS = [0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 1]
SIGMAS = np.geomspace(0.01, 100, 9)
STRATEGIES = [
    vd.EpsilonGreedy(EPSILONS),
    vd.MaxBoltzmann(EPSILONS),
    vd.VDBE(SIGMAS),
    vd.VDBESoftmax(SIGMAS),
]

figure, tables = Figure(figsize=(10, 6.5), layout="constrained"), []
for task, panels in zip((CLIFF, BANDITS), figure.subplots(2, 2, sharey="row"), strict=True):
    learners = [kind(task.alpha, task.gamma) for kind in LEARNERS.values()]
    results = vd.study(
        task.task(), learners, STRATEGIES, episodes=EPISODES, seeds=1000, bin=EPISODES
    )
    for learner, ax in zip(LEARNERS, panels, strict=True):
        vd.plots.sensitivity(results[learner], ax).set_title(
            f"{task.title}, {display_name(learner)}"
        )
    keep_last_legend(panels)
    if task is CLIFF:
        log_returns(panels[0], [-13, -30, -100, -300, -1000])
    best, worst = vd.stats.best(results), vd.stats.worst_case(results)
    best = best.assign(task=task.title, best=best["mean"], worst=worst["mean"])
    tables.append(best[["task", "learner", "strategy", "epsilon", "sigma", "best", "se", "worst"]])
save("ablation", figure, pd.concat(tables))
