import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import reference
from support import KEY, arms, rough_task, steps_of

import jaxvdbe as vd
from jaxvdbe.gradients.paired import stencil

TWO_ARMS, PULLER = arms(1, 2), vd.QLearning(0.5, 0.0)
BANDITS, LEARNER = vd.envs.bandit_world(), vd.QLearning(0.1, 0.9)
EXACT = [
    (vd.EpsilonGreedy, "epsilon", 0.2, 1.5603266667, 0.1961250000),
    (vd.Softmax, "tau", 0.5, 1.6339851805, 0.0626321282),
    (vd.VDBE, "sigma", 0.5, 1.5722987347, 0.0631644646),
    (vd.VDBESoftmax, "sigma", 0.5, 1.5373921128, -0.0172452700),
]


def enumerated(learner, strategy):
    """The mean reward of six pulls, over all 64 sequences of actions."""

    def weighted(actions):
        zeros = jnp.zeros_like(actions)
        pulls = vd.Transition(zeros, actions, actions + 1.0, zeros, zeros, zeros + 1)
        return jnp.exp(vd.log_likelihood(pulls, TWO_ARMS, learner, strategy)) * pulls.reward.mean()

    return jax.vmap(weighted)(jnp.array(list(itertools.product([0, 1], repeat=6)))).sum()


@pytest.mark.parametrize(("kind", "name", "theta", "value", "slope"), EXACT)
@pytest.mark.slow
def test_enumeration_gives_the_exact_table(kind, name, theta, value, slope):
    with jax.enable_x64():
        found = jax.jit(jax.value_and_grad(lambda x: enumerated(PULLER, kind(x))))(theta)
    assert found == pytest.approx((value, slope), abs=1e-8)


@pytest.mark.parametrize("method", ["score", "paired"])
@pytest.mark.parametrize(("kind", "name", "theta", "value", "slope"), EXACT)
@pytest.mark.slow
def test_estimates_are_within_four_standard_errors(kind, name, theta, value, slope, method):
    options = {"over": name, "episodes": 6, "seeds": 200_000, "method": method, "step": 0.1}
    found = vd.gradient(KEY, TWO_ARMS, PULLER, kind(theta), **options)
    assert abs(found.value - value) < 4 * found.value_se
    assert abs(found.gradient[name] - slope) < 4 * found.se[name] < 0.6 * abs(slope)


@pytest.mark.slow
def test_the_score_of_sarsa_by_two_parameters_over_long_episodes():
    arguments = KEY, rough_task(), vd.Sarsa(0.5, 0.9), vd.VDBESoftmax(0.5)
    options = {"over": ["sigma", "tau"], "episodes": 8, "seeds": 200_000}
    score = vd.gradient(*arguments, **options, method="score")
    paired = vd.gradient(*arguments, **options, step=0.1)
    for name, slope in paired.gradient.items():
        error = np.hypot(score.se[name], paired.se[name])
        assert abs(score.gradient[name] - slope) < 4 * error < abs(slope)


@pytest.mark.slow
def test_mean_return_under_grad_jit_and_vmap():
    options = {"episodes": 400, "seeds": 200}

    def value(sigma):
        return vd.mean_return(KEY, BANDITS, LEARNER, vd.VDBESoftmax(sigma), **options)

    sigmas = jnp.array([0.04, 1.0])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(value)))(sigmas)
    runs = vd.train_grid(KEY, BANDITS, LEARNER, vd.VDBESoftmax(sigmas), **options)
    assert values == pytest.approx(runs.returns.mean((1, 2)).tolist(), 1e-5)
    found = vd.gradient(KEY, BANDITS, LEARNER, vd.VDBESoftmax(0.04), over="sigma", **options)
    assert slopes[0] == pytest.approx(float(found.gradient["sigma"]), 1e-4)
    assert abs(0.04 * slopes[0] - 34.3) < 4 * np.hypot(1.6, 0.04 * found.se["sigma"])


@pytest.mark.parametrize("epsilon", [0.0, 1.0])
@pytest.mark.slow
def test_paired_differences_at_the_bounds(epsilon):
    def value(learner, strategy):
        return vd.mean_return(KEY, TWO_ARMS, learner, strategy, episodes=6, seeds=400_000)

    agent = vd.QLearning(0.5, 1.0), vd.EpsilonGreedy(epsilon)
    by_learner, by_strategy = jax.grad(value, (0, 1))(*agent)
    inside = jnp.clip(epsilon, 1e-4, 1)
    truth = jax.grad(lambda x: enumerated(agent[0], vd.EpsilonGreedy(x)))(inside)
    assert by_strategy.epsilon == pytest.approx(float(truth), abs=0.04)
    assert np.isfinite(jax.tree.leaves(by_learner)).all()


@pytest.mark.parametrize("theta", [0, 1e-9, 0.3, 0.9999, 1 - 1e-7, 1])
def test_the_stencil_stays_in_range_and_is_exact_for_a_line(theta):
    low, high, width = stencil(vd.UNIT, jnp.float32(theta), 0.3, 10**6)
    assert 0 <= low <= 1 and 0 <= high <= 1
    assert (high - low) / width == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("learner", "strategy", "name", "message"),
    [
        (vd.QLearning(), vd.EpsilonGreedy(), "alpha", "can move an argmax"),
        (vd.ExpectedSarsa(), vd.EpsilonGreedy(), "epsilon", "can move an argmax"),
        (vd.Sarsa(), vd.UCB(), "c", "can move an argmax"),
        (vd.Sarsa(), vd.EpsilonGreedy(0), "epsilon", "on a bound"),
        (vd.Sarsa(), vd.VDBE(), "sigam", "did you mean 'sigma'"),
    ],
)
def test_the_score_refuses_where_it_is_biased(learner, strategy, name, message):
    with pytest.raises(ValueError, match=message):
        vd.gradient(
            KEY, TWO_ARMS, learner, strategy, over=name, episodes=6, seeds=9, method="score"
        )


def test_the_score_refuses_under_grad_too():
    def value(alpha):
        agent = vd.QLearning(alpha), vd.Softmax()
        return vd.mean_return(KEY, TWO_ARMS, *agent, episodes=6, seeds=9, method="score")

    with pytest.raises(ValueError, match="alpha can move an argmax"):
        jax.jit(jax.grad(value))(0.5)


@pytest.mark.slow
def test_the_memory_of_a_score_does_not_grow_with_the_run():
    def memory(episodes):
        def value(sigma):
            options = {"episodes": episodes, "seeds": 64, "method": "score"}
            return vd.mean_return(KEY, BANDITS, LEARNER, vd.VDBE(sigma), **options)

        return jax.jit(jax.grad(value)).lower(1.0).compile().memory_analysis().temp_size_in_bytes

    assert memory(10**6) < 1.1 * memory(1024)


@pytest.mark.parametrize(
    "wrap", [jax.grad, lambda f: jax.jit(jax.grad(f)), lambda f: jax.grad(jax.jit(f))]
)
@pytest.mark.parametrize("run", [vd.train, lambda *a, **k: vd.train_grid(*a, **k, seeds=2)])
def test_sampled_returns_refuse_to_be_differentiated(run, wrap):
    with pytest.raises(TypeError, match="mean_return"):
        wrap(lambda tau: run(KEY, TWO_ARMS, PULLER, vd.Softmax(tau), episodes=3).returns.mean())(
            1.0
        )


@pytest.mark.parametrize("learner", [vd.QLearning, vd.Sarsa, vd.DoubleQLearning, vd.SarsaLambda])
@pytest.mark.slow
def test_the_likelihood_is_that_of_the_plain_algorithm(learner):
    arguments = rough_task(), learner(0.3, 0.9), vd.VDBESoftmax(0.3)
    recorded, oracle = (
        vd.record_transitions(KEY, *arguments, steps=300),
        reference.Agent(*arguments),
    )
    truth = sum(np.log(oracle.step(t)[t.action]) for t in steps_of(recorded))
    assert vd.log_likelihood(recorded, *arguments) == pytest.approx(truth, 1e-4)


def test_observed_behaviour_needs_only_what_was_seen_and_is_checked():
    arguments = rough_task(), vd.QLearning(), vd.Softmax()
    recorded = vd.record_transitions(KEY, *arguments, steps=50)
    seen = vd.Transition(*(column.tolist() for column in recorded[:6]))
    assert vd.log_likelihood(seen, *arguments) == vd.log_likelihood(recorded, *arguments)
    assert -np.inf < vd.log_likelihood(seen, *arguments[:2], vd.Softmax(1e-4)) < -1000
    with pytest.raises(ValueError, match="step 49: action is 3"):
        vd.log_likelihood(seen._replace(action=[0] * 49 + [3]), *arguments)


@pytest.mark.parametrize(
    ("make", "truth"),
    [
        (lambda x: (LEARNER, vd.VDBESoftmax(x[0])), [0.5]),
        (lambda x: (vd.QLearning(x[0], 0.9), vd.Softmax(x[1])), [0.2, 3.0]),
    ],
)
@pytest.mark.slow
def test_optax_recovers_the_parameters(make, truth):
    recorded = vd.record_transitions(KEY, BANDITS, *make(truth), steps=4000)

    def loss(free):
        return -vd.log_likelihood(recorded, BANDITS, *make(jnp.exp(free)))

    optimizer, slope = optax.adam(optax.linear_schedule(0.2, 0, 80)), jax.jit(jax.grad(loss))
    free = jnp.log(jnp.array(truth)) + 0.7
    state = optimizer.init(free)
    for _ in range(80):
        update, state = optimizer.update(slope(free), state)
        free += update
    errors = np.sqrt(np.diag(np.linalg.inv(jax.jit(jax.jacfwd(jax.grad(loss)))(free))))
    assert (abs(free - np.log(truth)) < 4 * errors).all() and (errors < 0.15).all()


@pytest.mark.parametrize(
    ("kind", "name", "band"),
    [(vd.VDBESoftmax, "sigma", (0.43, 1.9)), (vd.Softmax, "tau", (1.63, 2.54))],
)
@pytest.mark.slow
def test_tune_finds_the_best_percent_and_compiles_once(kind, name, band, compilations):
    for start in 0.04, 100:
        tries = [
            vd.tune(BANDITS, LEARNER, kind(start), over=name, episodes=400, seed=s)
            for s in range(10)
        ]
        assert sum(band[0] <= getattr(t.strategy, name) <= band[1] for t in tries) >= 9
    assert sum("_iterate" in name for name in compilations) == 1
    assert tries[0].runs == 640 and tries[0].path[name][0] == pytest.approx(100)
    truth = vd.mean_return(KEY, BANDITS, LEARNER, tries[0].strategy, episodes=400, seeds=256)
    assert abs(tries[0].score - truth) < 4.5 * tries[0].score_se


@pytest.mark.slow
def test_tune_takes_any_optimiser_and_several_parameters_from_a_bound():
    options = {
        "over": ["epsilon", "alpha"],
        "episodes": 200,
        "runs": 500,
        "optimizer": optax.sgd(9.0),
    }
    tuned = vd.tune(arms(0, 1), vd.QLearning(1, 0), vd.EpsilonGreedy(1), **options)
    assert tuned.runs <= 500 and tuned.score > 0.8
    assert all(((path > 0) & (path < 1)).all() for path in tuned.path.values())


@pytest.mark.parametrize("epsilon", [1e-6, 1e-3, 0.9999999])
@pytest.mark.slow
def test_the_gradient_close_to_a_bound_is_no_false_zero(epsilon):
    """With both arms known, exploring costs half of ε."""
    agent = vd.QLearning(1, 0, q_init=0.5), vd.EpsilonGreedy(epsilon)
    options = {"over": "epsilon", "episodes": 50}
    found = jax.jit(lambda s: vd.gradient(KEY, arms(0, 1), *agent, seeds=s, **options))(
        np.arange(900)
    )
    assert abs(found.gradient["epsilon"] + 0.49) < 4 * found.se["epsilon"] < 0.3
