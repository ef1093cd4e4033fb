"""The paper's two experiments."""

from collections.abc import Callable
from typing import NamedTuple

import xarray as xr

from jaxvdbe import envs
from jaxvdbe.envs.tabular import TabularTask
from jaxvdbe.learners import QLearning, Sarsa
from jaxvdbe.strategies import VDBE, EpsilonGreedy, Softmax, VDBESoftmax
from jaxvdbe.sweeps.api import run_plans
from jaxvdbe.sweeps.plan import make_plans

EPISODES, LAST = 400, 50
EPSILONS = (0, 0.01, 0.1, 0.5, 1)
SCALES = (0.04, 0.2, 1, 10, 100)
LEARNERS = {"q_learning": QLearning, "sarsa": Sarsa}
STRATEGIES = {
    "epsilon_greedy": EpsilonGreedy(EPSILONS),
    "softmax": Softmax(SCALES),
    "vdbe": VDBE(SCALES),
    "vdbe_softmax": VDBESoftmax(SCALES),
}
ADAPTIVE = ("vdbe", "vdbe_softmax")

Sweeps = dict[tuple[str, str], xr.Dataset]
"""By learner and strategy."""


class Experiment(NamedTuple):
    title: str
    task: Callable[[], TabularTask]
    alpha: float
    gamma: float
    seeds: int

    def run(self, seeds: int | None = None) -> Sweeps:
        """All learners and strategies, with the final tables of the adaptive ones on a grid."""
        env, plans = self.task(), []
        learners = [kind(self.alpha, self.gamma) for kind in LEARNERS.values()]
        count = self.seeds if seeds is None else seeds
        for name, strategy in STRATEGIES.items():
            record = ("q", "epsilon") if env.layout and name in ADAPTIVE else ()
            plans += make_plans(
                env, learners, strategy, episodes=EPISODES, seeds=count, record=record
            )
        results = run_plans(plans)
        return {plan.labels: results[plan.group] for plan in plans}


CLIFF = Experiment("Cliff walking", envs.cliff_walking, alpha=0.8, gamma=1.0, seeds=1000)
BANDITS = Experiment("Bandit world", envs.bandit_world, alpha=0.1, gamma=0.9, seeds=500)
