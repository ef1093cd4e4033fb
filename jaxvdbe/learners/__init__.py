"""Learners: how values change after a transition."""

from jaxvdbe.learners.base import Learner
from jaxvdbe.learners.double import DoubleQLearning
from jaxvdbe.learners.linear import LinearQLearning, LinearSarsa
from jaxvdbe.learners.one_step import ExpectedSarsa, QLearning, Sarsa
from jaxvdbe.learners.state_values import StateValueTD
from jaxvdbe.learners.traces import SarsaLambda

LEARNERS: tuple[type[Learner], ...] = (
    QLearning,
    Sarsa,
    ExpectedSarsa,
    DoubleQLearning,
    SarsaLambda,
    StateValueTD,
    LinearQLearning,
    LinearSarsa,
)

__all__ = ["LEARNERS", "Learner"]
