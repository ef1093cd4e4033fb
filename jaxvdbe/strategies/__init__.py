"""Exploration strategies: from a state's action values to the probabilities of its actions."""

from jaxvdbe.strategies.base import Mixture, Strategy
from jaxvdbe.strategies.bmc import EpsilonBMC
from jaxvdbe.strategies.classic import DecayingEpsilon, EpsilonGreedy, Greedy, MaxBoltzmann, Softmax
from jaxvdbe.strategies.mellowmax import Mellowmax
from jaxvdbe.strategies.ucb import UCB
from jaxvdbe.strategies.vdbe import VDBE, VDBESoftmax

STRATEGIES: tuple[type[Strategy], ...] = (
    Greedy,
    EpsilonGreedy,
    Softmax,
    MaxBoltzmann,
    VDBE,
    VDBESoftmax,
    DecayingEpsilon,
    UCB,
    Mellowmax,
    EpsilonBMC,
)

__all__ = ["STRATEGIES", "Mixture", "Strategy"]
