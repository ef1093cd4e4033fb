from . import envs
from .analysis import plots, stats
from .core import rows
from .core.component import data, hyper
from .core.domains import NON_NEGATIVE, POSITIVE, REAL, UNIT, Domain
from .core.errors import Refusal, WorkersLost
from .core.noise import Noise
from .core.results import Backend
from .core.transition import Lesson, Transition, View
from .engine.api import Run, train, train_grid
from .engine.backends import BackendWarning
from .engine.stepping import init, step
from .engine.trials import check_environment, check_strategy
from .envs.base import Environment, Layout
from .envs.tabular import TabularTask
from .exact.horizon import optimal_return
from .exact.policies import expected_return
from .exact.values import optimal_values
from .gradients.api import Gradient, gradient, mean_return
from .gradients.likelihood import log_likelihood, record_transitions
from .gradients.tuning import Tuned, tune
from .learners.base import Learner, Update
from .learners.double import DoubleQLearning
from .learners.features import aggregate, one_hot
from .learners.linear import LinearQLearning, LinearSarsa
from .learners.one_step import ExpectedSarsa, OneStep, QLearning, Sarsa
from .learners.state_values import StateValueTD
from .learners.traces import SarsaLambda
from .strategies.base import Mixture, Strategy
from .strategies.bmc import EpsilonBMC
from .strategies.classic import DecayingEpsilon, EpsilonGreedy, Greedy, MaxBoltzmann, Softmax
from .strategies.mellowmax import Mellowmax
from .strategies.ucb import UCB
from .strategies.vdbe import VDBE, VDBESoftmax
from .sweeps.api import DivergenceWarning, study, sweep
from .sweeps.store.reading import open_store
from .training.contracts import ContractError
from .training.turns import State
from .version import __version__

__all__ = [
    "NON_NEGATIVE",
    "POSITIVE",
    "REAL",
    "UCB",
    "UNIT",
    "VDBE",
    "Backend",
    "BackendWarning",
    "ContractError",
    "DecayingEpsilon",
    "DivergenceWarning",
    "Domain",
    "DoubleQLearning",
    "Environment",
    "EpsilonBMC",
    "EpsilonGreedy",
    "ExpectedSarsa",
    "Gradient",
    "Greedy",
    "Layout",
    "Learner",
    "Lesson",
    "LinearQLearning",
    "LinearSarsa",
    "MaxBoltzmann",
    "Mellowmax",
    "Mixture",
    "Noise",
    "OneStep",
    "QLearning",
    "Refusal",
    "Run",
    "Sarsa",
    "SarsaLambda",
    "Softmax",
    "State",
    "StateValueTD",
    "Strategy",
    "TabularTask",
    "Transition",
    "Tuned",
    "Update",
    "VDBESoftmax",
    "View",
    "WorkersLost",
    "__version__",
    "aggregate",
    "check_environment",
    "check_strategy",
    "data",
    "envs",
    "expected_return",
    "gradient",
    "hyper",
    "init",
    "log_likelihood",
    "mean_return",
    "one_hot",
    "open_store",
    "optimal_return",
    "optimal_values",
    "plots",
    "record_transitions",
    "rows",
    "stats",
    "step",
    "study",
    "sweep",
    "train",
    "train_grid",
    "tune",
]
