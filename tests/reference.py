"""Every rule once more, in plain Python and straight from its source, as an oracle."""

import math

import numpy as np
from scipy import optimize, stats

import jaxvdbe as vd


class Policy:
    def __init__(self, strategy, valid):
        self.s, self.valid, self.episode = strategy, valid, 0
        self.epsilon, self.counts = np.ones(len(valid)), np.zeros(valid.shape)
        if isinstance(strategy, vd.EpsilonBMC):
            self.a, self.b, self.targets = strategy.prior, strategy.prior + 0.01, []

    def probabilities(self, state, row):
        p = np.zeros(len(row))
        p[self.valid[state]] = self._over_valid(state, row[self.valid[state]])
        return p

    def _over_valid(self, state, q):
        s = self.s
        if isinstance(s, vd.Softmax):
            return _boltzmann(q / s.tau)
        if isinstance(s, vd.Mellowmax):
            return _mellowmax(q, s.omega)
        if isinstance(s, vd.UCB):
            n = self.counts[state][self.valid[state]]
            return _greedy(q + s.c * np.sqrt(math.log(n.sum()) / n) if n.all() else n == 0)
        soft = isinstance(s, vd.MaxBoltzmann | vd.VDBESoftmax) and np.ptp(q) > 0
        scaled = 2 * (q - q.min()) / np.ptp(q) - 1 if soft else 0 * q
        return self.rate(state) * _boltzmann(scaled) + (1 - self.rate(state)) * _greedy(q)

    def rate(self, state):
        if isinstance(self.s, vd.VDBE):
            return self.epsilon[state]
        if isinstance(self.s, vd.DecayingEpsilon):
            return self.s.epsilon * self.s.decay**self.episode
        if isinstance(self.s, vd.EpsilonBMC):
            return self.a / (self.a + self.b)
        return getattr(self.s, "epsilon", 0)

    def update(self, t, change, ahead, discount):
        self.counts[t.state, t.action] += 1
        if isinstance(self.s, vd.VDBE):
            x, delta = math.exp(-abs(change) / self.s.sigma), 1 / self.valid[t.state].sum()
            self.epsilon[t.state] = delta * (1 - x) / (1 + x) + (1 - delta) * self.epsilon[t.state]
        if isinstance(self.s, vd.EpsilonBMC):
            q = ahead[self.valid[t.next_state]]
            self._combine(t.reward + discount * q.max(), t.reward + discount * q.mean())

    def _combine(self, greedy, uniform):
        big_a, big_b, n = self.a, self.b, self.a + self.b
        self.targets.append(g := (big_b * greedy + big_a * uniform) / n)
        t, mu, v = len(self.targets), np.mean(self.targets), np.var(self.targets)
        a, b = 500 + t / 2, 500 + t / 2 * (v + mu**2 / (1 + t))
        eq, eu = stats.t.pdf(g, 2 * a, [greedy, uniform], math.sqrt(b / a))
        w = big_a * eu / (big_a * eu + big_b * eq)
        m = (big_a + w) / (n + 1)
        within = (w * (big_a + 1) * big_b + (1 - w) * big_a * (big_b + 1)) / (n + 2)
        k = m * (1 - m) / ((within + w * (1 - w)) / (n + 1) ** 2) - 1
        self.a, self.b = m * k, (1 - m) * k


def _greedy(q):
    return (q == q.max()) / (q == q.max()).sum()


def _boltzmann(x):
    return np.exp(x - x.max()) / np.exp(x - x.max()).sum()


def _mellowmax(q, omega):
    gaps = q - q.max() - math.log(np.mean(np.exp(omega * (q - q.max())))) / omega
    if np.ptp(q) * omega < 1e-6:
        return _boltzmann(0 * q)
    return _boltzmann(q * optimize.brentq(lambda b: gaps @ np.exp(b * gaps), 0, omega, xtol=1e-14))


class Agent:
    """Algorithm 1, with the update of each learner in place of its lines 13 to 15."""

    def __init__(self, env, learner, strategy, features=None):
        self.env, self.learner, self.features = env, learner, features
        self.valid = env.valid_actions
        self.policy = Policy(strategy, self.valid)
        self.tables = np.full((2, *self.valid.shape), float(learner.q_init))
        self.v = np.full(env.states, float(learner.q_init))
        self.visits, self.trace = {}, np.zeros(self.valid.shape)
        self.w = None if features is None else np.zeros((features.shape[1], env.actions))
        self.pending = None

    @property
    def q(self):
        env, learner = self.env, self.learner
        if self.w is not None:
            return learner.q_init + self.features @ self.w
        if isinstance(learner, vd.StateValueTD):
            ahead = learner.gamma * self.v[env.successor] * ~env.terminates
            return (env.probability * (env.reward + ahead)).sum(-1)
        return self.tables.mean(0) if isinstance(learner, vd.DoubleQLearning) else self.tables[0]

    def step(self, t):
        """Learn from a transition, and return the probabilities from which its action came."""
        if t.first:
            self.pending = self.policy.probabilities(t.state, self.q[t.state])
            self.trace[:] = 0
        used, ahead = self.pending, self.q[t.next_state].copy()
        self.pending = self.policy.probabilities(t.next_state, ahead)
        discount = 0 if t.terminated else self.learner.gamma
        self.policy.update(t, self._learn(t, ahead, discount), ahead, discount)
        if not isinstance(self.learner, vd.Sarsa | vd.SarsaLambda | vd.LinearSarsa):
            self.pending = self.policy.probabilities(t.next_state, self.q[t.next_state])
        self.policy.episode += t.terminated or t.truncated
        return used

    def _alpha(self, *entry):
        self.visits[entry] = self.visits.get(entry, 0) + 1
        power = getattr(self.learner, "alpha_decay", None) or 0
        return self.learner.alpha / self.visits[entry] ** power

    def _learn(self, t, ahead, discount):
        learner, pair, valid = self.learner, (t.state, t.action), self.valid[t.next_state]
        if isinstance(learner, vd.StateValueTD):
            error = t.reward + discount * self.v[t.next_state] - self.v[t.state]
            self.v[t.state] += (change := self._alpha(t.state) * error)
            return change
        old, future = self.q[pair], ahead[valid].max()
        if isinstance(learner, vd.Sarsa | vd.SarsaLambda | vd.LinearSarsa):
            future = ahead[t.next_action]
        if isinstance(learner, vd.ExpectedSarsa):
            future = self.pending @ ahead
        error = t.reward + discount * future - old
        if isinstance(learner, vd.DoubleQLearning):
            self._learn_double(t, discount)
        elif isinstance(learner, vd.SarsaLambda):
            self.trace[pair] = 1
            self.tables[0] += self._alpha(*pair) * error * self.trace
            self.trace *= learner.gamma * learner.lambda_
        elif self.w is not None:
            self.w[:, t.action] += learner.alpha * error * self.features[t.state]
        else:
            self.tables[0][pair] += self._alpha(*pair) * error
        return self.q[pair] - old

    def _learn_double(self, t, discount):
        side = int(t.coin >= 0.5)
        own, other = self.tables[side], self.tables[1 - side]
        row = np.where(self.valid[t.next_state], own[t.next_state], -np.inf)
        # Ties go by the rest of the coin, in the order in which the sampler meets the actions.
        ties = sorted(np.flatnonzero(row == row.max()), key=lambda a: f"{a:08b}"[::-1])
        best = ties[int((2 * t.coin - side) * len(ties))]
        error = t.reward + discount * other[t.next_state, best] - own[t.state, t.action]
        own[t.state, t.action] += self._alpha(side, t.state, t.action) * error
