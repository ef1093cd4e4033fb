"""The paper's twelve claims, each as checks on the measured runs.

The paper's words need numbers. Here "optimal" is within 1% of the optimum, "near optimal" within
50% of it on the cliff and 20% in the bandit world, "about" within 10%, and "hardly differ" within
4% of the optimum. To "diverge" is to lose 100 an episode on the cliff, or half the optimum.
"""

from typing import NamedTuple

import numpy as np

from jaxvdbe.analysis.estimates import estimate
from jaxvdbe.analysis.plots.style import display_name, symbol
from jaxvdbe.paper.experiments import ADAPTIVE, EPSILONS, LAST, LEARNERS, SCALES, Sweeps
from jaxvdbe.paper.verdicts import Check, Claim

Q, SARSA = LEARNERS
FINAL, EARLY, WHOLE = slice(-LAST, None), slice(20, 40), slice(None)


class _Runs(NamedTuple):
    sweeps: Sweeps

    @property
    def optimum(self) -> float:
        return self.sweeps[Q, "vdbe"].attrs["optimal_return"]

    def scores(
        self, learner: str, strategy: str, episodes: slice = FINAL
    ) -> dict[float, np.ndarray]:
        """Each seed's mean return, by the strategy's parameter."""
        returns = self.sweeps[learner, strategy].returns
        means = returns.values[..., episodes].mean(-1, dtype=float)
        return dict(zip(returns[returns.dims[0]].values, means, strict=True))

    def worst(self, learner: str, strategy: str) -> np.ndarray:
        return min(self.scores(learner, strategy).values(), key=np.mean)

    def name(self, strategy: str, value: float) -> str:
        axis = str(self.sweeps[Q, strategy].returns.dims[0])
        return f"{display_name(strategy)}, {symbol(axis)} = {value:g}"

    def level(self, learner: str, strategy: str, value: float, **bounds: float) -> Check:
        what = f"{display_name(learner)}, {self.name(strategy, value)}"
        return Check(what, estimate(self.scores(learner, strategy)[value]), **bounds)

    def sarsa_lead(self, strategy: str, value: float, **bounds: float) -> Check:
        gap = self.scores(SARSA, strategy)[value] - self.scores(Q, strategy)[value]
        return Check(
            f"Sarsa less Q-learning, {self.name(strategy, value)}", estimate(gap), **bounds
        )


def evaluate(cliff: Sweeps, bandits: Sweeps) -> list[Claim]:
    return _cliff_claims(_Runs(cliff)) + _bandit_claims(_Runs(bandits))


def _about(value: float) -> dict[str, float]:
    return {"low": value - abs(value) / 10, "high": value + abs(value) / 10}


def _cliff_claims(runs: _Runs) -> list[Claim]:
    optimal, near = 1.01 * runs.optimum, 1.5 * runs.optimum
    greedy = ("epsilon_greedy", 0), ("softmax", 0.04), ("vdbe", 100), ("vdbe_softmax", 100)
    random = ("epsilon_greedy", 0.1), ("epsilon_greedy", 0.5), ("softmax", 1), ("softmax", 10)
    early, late = (runs.scores(Q, "epsilon_greedy", part)[0.5] for part in (EARLY, FINAL))
    return [
        Claim(
            "Cliff: near-greedy settings are optimal",
            [runs.level(learner, *s, low=optimal) for learner in LEARNERS for s in greedy],
        ),
        Claim(
            "Cliff: Sarsa beats Q-learning under random policies",
            [runs.sarsa_lead(*s, low=0) for s in random]
            + [runs.sarsa_lead("epsilon_greedy", 0.01)],
        ),
        Claim(
            "Cliff: Q-learning at ε = 0.5 gets worse with time",
            [
                Check("episodes 21 to 40", estimate(early)),
                Check(f"the last {LAST} episodes", estimate(late)),
                Check("the change", estimate(late - early), high=0),
            ],
        ),
        Claim(
            "Cliff: Q-learning with VDBE converges for every σ",
            [runs.level(Q, "vdbe", sigma, low=optimal) for sigma in SCALES],
        ),
        Claim(
            "Cliff: Sarsa with VDBE diverges below σ = 10",
            [runs.level(SARSA, "vdbe", sigma, high=-100) for sigma in SCALES if sigma < 10]
            + [runs.level(SARSA, "vdbe", sigma, low=near) for sigma in SCALES if sigma >= 10],
        ),
        Claim(
            "Cliff: Sarsa with VDBE-Softmax is near optimal for every σ",
            [runs.level(SARSA, "vdbe_softmax", sigma, low=near) for sigma in SCALES],
        ),
    ]


def _bandit_claims(runs: _Runs) -> list[Claim]:
    slight, near = 0.04 * runs.optimum, 0.8 * runs.optimum
    random = ("epsilon_greedy", 1), ("softmax", 100)
    fixed = [("epsilon_greedy", x) for x in EPSILONS] + [("softmax", x) for x in SCALES]
    rivals = "epsilon_greedy", "softmax", "vdbe"
    return [
        Claim(
            "Bandit world: random play earns about -50",
            [runs.level(learner, s, x, **_about(-50)) for s, x in random for learner in LEARNERS],
        ),
        Claim(
            "Bandit world: the learners hardly differ under ε-greedy and Softmax",
            [runs.sarsa_lead(*s, low=-slight, high=slight) for s in fixed],
        ),
        Claim(
            "Bandit world: Q-learning's worst case is about 200 with VDBE, 300 with VDBE-Softmax",
            [
                Check(f"worst σ, {display_name(s)}", estimate(runs.worst(Q, s)), **_about(level))
                for s, level in zip(ADAPTIVE, (200, 300), strict=True)
            ],
        ),
        Claim(
            "Bandit world: Sarsa with VDBE diverges for low σ only",
            [runs.level(SARSA, "vdbe", 0.04, high=runs.optimum / 2), runs.level(SARSA, "vdbe", 0.2)]
            + [runs.level(SARSA, "vdbe", sigma, low=near) for sigma in SCALES if sigma >= 1],
        ),
        Claim(
            "Bandit world: VDBE-Softmax has the best worst case",
            [_worst_case_lead(runs, learner, rival) for learner in LEARNERS for rival in rivals],
        ),
        Claim(
            "Bandit world: σ = 1 and τ = 1 earn most, over all episodes",
            [
                _lead_of_one(runs, learner, s)
                for learner in LEARNERS
                for s in ("softmax", *ADAPTIVE)
            ],
        ),
    ]


def _worst_case_lead(runs: _Runs, learner: str, rival: str) -> Check:
    gap = runs.worst(learner, "vdbe_softmax") - runs.worst(learner, rival)
    return Check(f"{display_name(learner)}: lead over {display_name(rival)}", estimate(gap), low=0)


def _lead_of_one(runs: _Runs, learner: str, strategy: str) -> Check:
    scores = runs.scores(learner, strategy, WHOLE)
    one = scores.pop(1)
    what = (
        f"{display_name(learner)}, {runs.name(strategy, 1)} ({one.mean():.0f}): lead over the next"
    )
    return Check(what, estimate(one - max(scores.values(), key=np.mean)), low=0)
