"""Every learner and strategy, and users' own classes."""

import jax.numpy as jnp
import numpy as np
from timing import heading, rates, row, swept

import jaxvdbe as vd


class OwnVDBESoftmax(vd.Strategy):
    """VDBE-Softmax as a user would write it, in plain `jax.numpy`."""

    sigma: float = vd.hyper(vd.POSITIVE, default=1.0)

    def init(self, states, actions):
        return jnp.ones(states)

    def probabilities(self, epsilon, view):
        q, rate = view.q, epsilon[view.state]
        soft = jnp.exp(2 * (q - q.max()) / jnp.maximum(q.max() - q.min(), 1e-9))
        best = q == q.max()
        return rate * soft / soft.sum() + (1 - rate) * best / best.sum()

    def update(self, epsilon, lesson, change):
        state, target = lesson.transition.state, jnp.tanh(abs(change) / (2 * self.sigma))
        return epsilon.at[state].add((target - epsilon[state]) / 4)


class OwnCliff(vd.Environment):
    """The cliff as a user would write it, with (row, column) as its state."""

    states, actions, max_steps = 48, 4, 100

    def init(self, noise):
        return jnp.array([3, 0])

    def reset(self, cell, noise):
        return jnp.array([3, 0])

    def step(self, cell, action, noise):
        move = jnp.array([[-1, 0], [0, 1], [1, 0], [0, -1]])[action]
        y, x = cell = jnp.clip(cell + move, 0, jnp.array([3, 11]))
        fell, arrived = (y == 3) & (x > 0) & (x < 11), (y == 3) & (x == 11)
        return jnp.where(fell, jnp.array([3, 0]), cell), jnp.where(fell, -100.0, -1.0), arrived

    def observe(self, cell):
        return cell[0] * 12 + cell[1]


def cases(env):
    """Each new learner with VDBE-Softmax, and each new strategy with Q-learning."""
    usual, one_hot = {"alpha": 0.5, "gamma": 1.0}, vd.one_hot(env)
    dense = np.random.default_rng(0).random((env.states, 48)) / 4
    for name, learner in {
        "Expected Sarsa": vd.ExpectedSarsa(**usual),
        "Double Q-learning": vd.DoubleQLearning(**usual),
        "State values": vd.StateValueTD(**usual),
        "Falling step size": vd.QLearning(**usual, alpha_decay=0.1),
        "Sarsa(λ)": vd.SarsaLambda(**usual),
        "Linear Q, one-hot, SGD": vd.LinearQLearning(**usual, features=one_hot),
        "Linear Sarsa, one-hot, SGD": vd.LinearSarsa(**usual, features=one_hot),
        "Linear Q, 8 dense features, SGD": vd.LinearQLearning(0.05, 0.9, features=dense[:, :8]),
        "Linear Q, 48 dense features, SGD": vd.LinearQLearning(0.05, 0.9, features=dense),
        "Linear Q, one-hot, Adam": vd.LinearQLearning(**usual, features=one_hot, optimizer="adam"),
    }.items():
        yield name, learner, vd.VDBESoftmax()
    for name, strategy in {
        "Decaying ε": vd.DecayingEpsilon(),
        "UCB": vd.UCB(),
        "ε-BMC": vd.EpsilonBMC(),
        "Mellowmax": vd.Mellowmax(),
    }.items():
        yield name, vd.QLearning(**usual), strategy


def methods():
    heading(
        "The cost of a step, as a multiple of Q-learning with VDBE-Softmax",
        "Method",
        "Cliff",
        "Taxi",
    )
    cliff, learner, costs = vd.envs.cliff_walking(), vd.QLearning(0.5, 1.0), {}
    on_cliff, on_taxi = {"episodes": 400, "seeds": 2000}, {"episodes": 100, "seeds": 256}
    for env, options in (cliff, on_cliff), (vd.envs.from_gymnasium("Taxi-v4"), on_taxi):
        base = swept(env, learner, vd.VDBESoftmax(), **options)
        for name, *agent in cases(env):
            usual, new = rates(base, swept(env, *agent, **options), repeats=2)
            costs.setdefault(name, []).append(usual / new)
    for name, both in costs.items():
        row(name, *both)
    base = swept(cliff, learner, vd.VDBESoftmax(), **on_cliff)
    for name, env, strategy in (
        ("A user's VDBE-Softmax", cliff, OwnVDBESoftmax()),
        ("A user's cliff", OwnCliff(), vd.VDBESoftmax()),
    ):
        usual, own = rates(base, swept(env, learner, strategy, **on_cliff))
        row(name, usual / own, "")
