"""Values that float32 would stop short, and inputs that are impossible but traced."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import KEY, arms

import jaxvdbe as vd
from jaxvdbe.training.budgets import Episodes
from jaxvdbe.training.inputs import checked_setup
from jaxvdbe.training.stalls import check_stall, rounding_error

CLIFF = vd.envs.cliff_walking()
TWO_STEPS = [[[(1, 1, 1, False)]], [[(1, 1, 5, True)]]]


@pytest.mark.parametrize(("alpha", "decay"), [(1e-3, 0), (1e-4, 0), (1e-5, 0), (1, 1)])
def test_the_predicted_error_is_that_of_float32(alpha, decay):
    def final(dtype):
        def update(n, q):
            size = alpha / (n + 1).astype(dtype) ** decay
            return q + size * (1 + 0.99 * q - q)

        with jax.enable_x64():
            return float(jax.lax.fori_loop(0, 10**7, update, jnp.zeros((), dtype)))

    real = 1 - final(np.float32) / final(np.float64)
    (predicted,) = rounding_error(*np.array([[alpha], [0.01], [decay], [10**7]]))
    assert 0.8 * abs(real) <= predicted <= 3 * abs(real)


@pytest.mark.slow
def test_a_stall_is_refused_and_float64_is_the_way_out():
    arguments = arms(1, max_steps=10**7), vd.QLearning([1e-4, 0.1]), vd.Greedy()
    options = {"episodes": 1, "seeds": 1, "record": ["q"]}
    for call in vd.sweep, lambda *xs, **ys: vd.train_grid(KEY, *xs, **ys):
        with pytest.raises(ValueError, match=r'alpha = 0.0001 .* precision="float64"'):
            call(*arguments, **options)
    q = vd.sweep(*arguments, **options, precision="float64").q
    assert q.values.ravel() == pytest.approx([100 * (1 - (1 - 1e-6) ** 1e7), 100], rel=1e-9)
    assert jnp.zeros(()).dtype == np.float32


@pytest.mark.parametrize(
    ("env", "learner", "episodes"),
    [
        (arms(1, max_steps=1000), vd.QLearning(1e-4), 100),
        (arms(1, max_steps=10**7), vd.QLearning([0, 1e-3]), 10),
        (vd.envs.cliff_walking(10_000), vd.Sarsa(0.01, 1), 100_000),
        (CLIFF, vd.QLearning(1, 1, alpha_decay=1), 100_000),
        (vd.envs.from_gymnasium(TWO_STEPS), vd.QLearning(1, 0.9, alpha_decay=1), 1000),
        (vd.envs.testbed(), vd.QLearning(1, alpha_decay=1), 10**7),
        (vd.envs.bandit_world(), vd.QLearning(0.01), 10**7),
    ],
)
def test_ordinary_long_runs_are_not_refused(env, learner, episodes):
    setup = checked_setup(env, learner, vd.Greedy(), axes=True)
    assert check_stall(setup, Episodes(episodes)) is None


@pytest.mark.slow
def test_a_traced_number_outside_its_domain_gives_nan():
    def results(epsilon, low):
        arguments = arms(0, 1), vd.Sarsa(), vd.MaxBoltzmann(epsilon, norm_min=low)
        run = vd.train(KEY, *arguments, episodes=2)
        trials, options = vd.Transition(0, [0, 1], 0, 0, 1, 0), {"episodes": 2, "seeds": 2}
        found = [
            run.returns[0],
            vd.train_grid(KEY, *arguments, **options).q.sum(),
            vd.step(vd.init(KEY, *arguments), *arguments)[1].reward,
            vd.mean_return(KEY, *arguments, **options),
            vd.gradient(KEY, *arguments, over="epsilon", **options).gradient["epsilon"],
            vd.log_likelihood(trials, *arguments),
        ]
        return jnp.array(found), run.diverged

    found, diverged = jax.vmap(results)(jnp.array([0.5, 1.5, 0.5]), jnp.array([0, 0, 2.0]))
    assert np.isfinite(found[0]).all() and np.isnan(found[1:]).all()
    assert diverged.tolist() == [False, True, True]
