import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from support import assert_frequencies

import jaxvdbe as vd
from jaxvdbe.core import rows
from jaxvdbe.strategies import STRATEGIES


@jax.jit
def _probabilities(strategy, view):
    return strategy.probabilities(strategy.init(1, len(view.q)), view)


def probabilities(strategy, q, valid=None):
    return np.asarray(_probabilities(strategy, vd.View.of(q, valid)))


def lesson(ahead=(0, 0, 0, 0), valid=None, reward=0.0, action=0):
    view = vd.View.of(ahead, valid)
    return vd.Lesson(vd.Transition(0, action, reward, 0, False, False), view.valid, view, None, 1.0)


def test_ties_share_the_greedy_probability_as_reported_and_as_sampled():
    p = probabilities(vd.EpsilonGreedy(0.2), [1, 3, 3, 0])
    assert p == pytest.approx([0.05, 0.45, 0.45, 0.05])
    uniforms = np.random.default_rng(0).random(50_000, np.float32)
    assert_frequencies(jax.vmap(rows.sample, (None, 0))(p, uniforms), [0.05, 0.45, 0.45, 0.05])


def test_softmax_subtracts_before_it_divides():
    assert probabilities(vd.Softmax(0.04), [-100, -101]) == pytest.approx([1, 1.39e-11], 1e-2, 0)
    assert probabilities(vd.Softmax(1e-10), [-100, -101]).tolist() == [1, 0]


@pytest.mark.parametrize("strategy", [vd.VDBESoftmax(), vd.Mellowmax()])
def test_equal_values_give_the_uniform_draw_with_finite_gradients(strategy):
    assert probabilities(strategy, [0, 0, 0, 0]).tolist() == [0.25] * 4
    first = jax.grad(lambda s, q: _probabilities(s, vd.View.of(q))[0], (0, 1))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(first(strategy, jnp.zeros(4))))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_an_invalid_action_gets_nothing(strategy):
    assert probabilities(strategy(), [-1, -1, 0], [1, 1, 0]) == pytest.approx([0.5, 0.5, 0])


def test_an_invalid_action_bounds_the_target_and_delta():
    masked = lesson([-1, -1, 0], [1, 1, 0])
    assert vd.QLearning().bootstrap(masked) == -1
    assert vd.VDBE().update(jnp.ones(1), masked, 0.0) == 0.5
    assert vd.VDBE(delta=0.25).update(jnp.ones(1), masked, 0.0) == 0.75


def test_the_vdbe_update():
    assert vd.VDBE(1.0).update(jnp.ones(1), lesson(), -0.8)[0] == pytest.approx(0.844987, abs=1e-6)


def test_the_interval_and_tau_of_the_normalised_softmax():
    strategy = vd.MaxBoltzmann(1.0, tau=0.5, norm_min=0, norm_max=3)
    weights = np.exp(np.array([0, 1, 3]) / 0.5)
    assert probabilities(strategy, [10, 20, 40]) == pytest.approx(weights / weights.sum(), 1e-5)


def test_decaying_epsilon_by_hand():
    view = vd.View.of([0, 1])._replace(episode=3)
    assert vd.DecayingEpsilon(0.8, 0.5).probabilities(None, view) == pytest.approx([0.05, 0.95])


def test_ucb_by_hand():
    view = vd.View.of([1, 0, 0.2])
    assert vd.UCB().probabilities(jnp.array([[5, 0, 0]]), view).tolist() == [0, 0.5, 0.5]
    # With ln 14 = 2.639, the bonuses are c times 0.541, 1.625 and 0.812.
    assert vd.UCB(0.9).probabilities(jnp.array([[9, 1, 4]]), view).tolist() == [1, 0, 0]
    assert vd.UCB(1.0).probabilities(jnp.array([[9, 1, 4]]), view).tolist() == [0, 1, 0]


def test_mellowmax_by_hand():
    """With values 0 and 1, the expected value is the second action's probability."""

    def second(omega):
        return _probabilities(vd.Mellowmax(omega), vd.View.of([0, 1]))[1]

    def mellowmax(omega):
        return jnp.log((1 + jnp.exp(omega)) / 2) / omega

    assert second(2.0) == pytest.approx(0.716890, abs=1e-6)
    assert jax.grad(second)(2.0) == pytest.approx(float(jax.grad(mellowmax)(2.0)), 1e-4)


def test_epsilon_bmc_by_hand():
    """Where both targets agree, w = ε, and the belief stays as it was."""
    strategy = vd.EpsilonBMC(2.0)
    belief = strategy.update(strategy.init(1, 4), lesson(reward=3.0), 0.0)
    assert belief == pytest.approx((2, 2.01, 1, 3, 0), 1e-5)
    assert strategy.exploration(belief, None) == pytest.approx(2 / 4.01)


values = st.floats(-1e4, 1e4, width=32, allow_subnormal=False).map(lambda x: round(x, 3))
rows_of_five = st.lists(values, min_size=5, max_size=5)
masks = st.lists(st.booleans(), min_size=5, max_size=5).filter(any)


@pytest.mark.parametrize("strategy", STRATEGIES)
@given(rows_of_five, masks)
def test_probabilities_are_a_distribution_that_favours_higher_values(strategy, q, valid):
    p, q, valid = probabilities(strategy(), q, valid), np.float32(q), np.array(valid)
    assert p.sum() == pytest.approx(1, abs=1e-5)
    assert (p >= 0).all() and not p[~valid].any()
    assert (np.diff(p[valid][np.argsort(q[valid])]) >= -1e-6).all()


@given(rows_of_five, st.sampled_from([0.01, 1.0, 30.0]), st.sampled_from([1e-4, 1e-2, 1]))
def test_mellowmax_finds_the_root(q, omega, scale):
    q = np.float32(q) * np.float32(scale)
    oracle = reference.Policy(vd.Mellowmax(omega), np.ones((1, 5), bool))
    expected = oracle.probabilities(0, q.astype(float))
    assert probabilities(vd.Mellowmax(omega), q) == pytest.approx(expected, abs=1e-4)


weights = st.just(0.0) | st.floats(2.0**-60, 1, width=32)


@pytest.mark.parametrize("length", [1, 3, 4, 37])
@given(data=st.data())
def test_what_has_probability_zero_is_never_drawn(length, data):
    p = np.float32(data.draw(st.lists(weights, min_size=length, max_size=length).filter(any)))
    uniforms = np.float32([0, 2**-24, 0.5, 1 - 2**-23, 1 - 2**-24])
    drawn = np.asarray(_draw(p, uniforms))
    assert (drawn >= 0).all() and (p[drawn] > 0).all()


_draw = jax.jit(jax.vmap(rows.sample, (None, 0)))


def test_a_long_row_is_sampled_in_proportion():
    p = np.random.default_rng(1).dirichlet(np.full(100, 5.0)).astype(np.float32)
    assert_frequencies(_draw(p, np.random.default_rng(2).random(100_000, np.float32)), p)
