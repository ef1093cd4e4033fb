"""What holds for every learner with every strategy."""

import itertools

import jax
import numpy as np
import pytest
import reference
from support import FEATURES, make, rough_task, seed_key, steps_of

import jaxvdbe as vd
from jaxvdbe.learners import LEARNERS
from jaxvdbe.strategies import STRATEGIES

ENV = rough_task()
EPISODES, SEED = 100, 3


def play(learner, strategy):
    """One run by hand: the states before each step and after the last, and the transitions."""
    states, transitions = [vd.init(seed_key(SEED), ENV, learner, strategy)], []
    while int(states[-1].episode) < EPISODES:
        state, transition = vd.step(states[-1], ENV, learner, strategy)
        states.append(state)
        transitions.append(transition)
    return states, steps_of(zip(*transitions, strict=True))


def returns_of(transitions):
    returns = []
    for t in transitions:
        returns += [np.float32(0)] * t.first
        returns[-1] += np.float32(t.reward)
    return returns


def check_against_reference(learner, strategy, states, transitions):
    """The oracle's values are the library's, and the actions follow the oracle's probabilities."""
    oracle = reference.Agent(
        ENV, learner, strategy, FEATURES if hasattr(learner, "features") else None
    )
    p = np.array([oracle.step(t) for t in transitions])
    taken = np.eye(ENV.actions)[[t.action for t in transitions]]
    assert ((p * taken).sum(1) > 0).all()
    likeliest = np.eye(ENV.actions)[p.argmax(1)]
    for event in (*np.eye(ENV.actions), likeliest):
        chance, happened = (p * event).sum(1), (taken * event).sum(1)
        assert abs((happened - chance).sum()) <= 4.5 * np.sqrt((chance * (1 - chance)).sum()) + 1e-6
    last, state = states[-1], states[-1].observation
    learner = jax.tree.map(jax.numpy.asarray, learner)
    view = vd.View(learner.row(last.values, ENV, state), ENV.valid(state), state, last.episode)
    own = np.asarray(strategy.probabilities(last.memory, view))
    assert own.sum() == pytest.approx(1, abs=1e-6)
    assert own == pytest.approx(oracle.policy.probabilities(int(state), oracle.q[state]), abs=2e-4)
    return oracle


def pair(learner, strategy):
    """The pairs of the paper's own strategy are in the quick run."""
    quick = strategy is vd.VDBESoftmax and learner in (vd.QLearning, vd.Sarsa)
    return pytest.param(learner, strategy, marks=[] if quick else [pytest.mark.slow])


@pytest.mark.parametrize(
    ("learner", "strategy"), [pair(*both) for both in itertools.product(LEARNERS, STRATEGIES)]
)
def test_every_pair(learner, strategy, compilations):
    learner, strategy = make(learner, strategy)
    states, transitions = play(learner, strategy)
    vd.step(states[0], ENV, learner.replace(alpha=1), strategy)
    assert sum("_two_turns" in name for name in compilations) <= 1
    oracle = check_against_reference(learner, strategy, states, transitions)

    with jax.disable_jit():
        eager, _ = vd.step(states[20], ENV, learner, strategy)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-6), eager, states[21])

    grid = learner.replace(alpha=[0.2, 0.3])
    result = vd.sweep(ENV, grid, strategy, episodes=EPISODES, seeds=6, record="q", workers=1)
    cell = result.sel(alpha=0.3, seed=SEED)
    np.testing.assert_array_equal(cell.returns, returns_of(transitions))
    assert cell.steps == len(transitions)
    assert cell.truncated == sum(t.truncated for t in transitions) > 0
    np.testing.assert_allclose(cell.q, oracle.q, atol=1e-4)


@pytest.mark.parametrize("learner", [vd.Sarsa, vd.DoubleQLearning, vd.SarsaLambda, vd.StateValueTD])
@pytest.mark.slow
def test_step_sizes_that_fall(learner):
    learner, strategy = make(learner, vd.VDBESoftmax, alpha=1.0, alpha_decay=0.7)
    check_against_reference(learner, strategy, *play(learner, strategy))


@pytest.mark.parametrize(
    ("learner", "strategy"), list(zip(itertools.cycle(LEARNERS), STRATEGIES[::-1]))
)
@pytest.mark.slow
def test_train_has_the_bits_of_a_sweep(learner, strategy):
    learner, strategy = make(learner, strategy)
    options = {"episodes": EPISODES, "record": ["q"]}
    run = jax.jit(lambda: vd.train(seed_key(SEED), ENV, learner, strategy, **options))()
    result = vd.sweep(ENV, learner, strategy, seeds=12, workers=1, **options).sel(seed=SEED)
    np.testing.assert_array_equal(run.returns, result.returns)
    np.testing.assert_array_equal(run.q, result.q)


@pytest.mark.parametrize("active", [6, 20, 100])
@pytest.mark.slow
def test_sparse_and_dense_features(active):
    rng = np.random.default_rng(0)
    features = (
        rng.permuted(rng.normal(size=(5, 100)) * (np.arange(100) < active)[None], axis=1) / 10
    )
    agent = vd.LinearSarsa(0.3, 0.9, features=features), vd.VDBE()
    oracle = reference.Agent(ENV, *agent, features)
    for transition in steps_of(vd.record_transitions(seed_key(0), ENV, *agent, steps=200)):
        if oracle.policy.episode < 20:
            oracle.step(transition)
    np.testing.assert_allclose(
        vd.train(seed_key(0), ENV, *agent, episodes=20).q, oracle.q, atol=1e-5
    )


@pytest.mark.parametrize("learner", [vd.QLearning, vd.Sarsa])
def test_algorithm_1_step_for_step(learner):
    learner, strategy = make(learner, vd.VDBESoftmax)
    states, transitions = play(learner, strategy)
    oracle = reference.Agent(ENV, learner, strategy)
    for state, transition in zip(states[1:], transitions, strict=True):
        oracle.step(transition)
        np.testing.assert_allclose(state.values.q, oracle.q, atol=1e-5)
        np.testing.assert_allclose(state.memory, oracle.policy.epsilon, atol=1e-5)
