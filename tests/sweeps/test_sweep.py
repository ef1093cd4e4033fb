import concurrent.futures
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import KEY, rough_task, seed_key, slow

import jaxvdbe as vd
from jaxvdbe.sweeps import chunks, worker

CLIFF = vd.envs.cliff_walking()
EVERYTHING = ["lengths", "exploration", "q", "epsilon", "greedy_return"]


def test_results_are_labelled():
    strategy = vd.MaxBoltzmann(jnp.array([0.04, 0.3]), tau=[2, 1, 3])
    result = vd.sweep(CLIFF, vd.Sarsa(gamma=[1]), strategy, episodes=5, seeds=10, record=EVERYTHING)
    axes = "gamma", "epsilon", "tau", "seed"
    assert result.returns.dims == result.lengths.dims == (*axes, "episode")
    assert result.returns.shape == (1, 2, 3, 10, 5) and result.steps.dims == axes
    assert result.q.dims == (*axes, "state", "action")
    assert (result.lengths.sum("episode") == result.steps).all() and result.steps.min() >= 5 * 13
    np.testing.assert_allclose(result.final_epsilon.sel(epsilon=0.04, tau=2), 0.04)
    assert json.loads(result.attrs["settings"])["learner"]["alpha"] == 0.1


@pytest.mark.parametrize("env", [rough_task(), slow(vd.envs.testbed(100, max_steps=5))])
def test_a_seed_is_the_same_run_however_the_work_is_split(env):
    options = {"episodes": 40, "record": ["exploration", "q", "epsilon"]}
    alone = vd.train(seed_key(3), env, vd.ExpectedSarsa(0.3), vd.VDBESoftmax(0.2), **options)
    grid = vd.ExpectedSarsa([0.1, 0.3]), vd.VDBESoftmax([0.2, 5])
    for seeds, workers in ([3], 4), (10, 3), (range(150, 0, -1), 2):
        result = vd.sweep(env, *grid, seeds=seeds, workers=workers, **options)
        cell = result.sel(alpha=0.3, sigma=0.2, seed=3).rename(final_epsilon="epsilon")
        for name in ("returns", "steps", "exploration", "q", "epsilon"):
            np.testing.assert_array_equal(cell[name], getattr(alone, name))


@pytest.mark.slow
def test_optional_parameters_are_axes_too():
    env, learner, strategy = rough_task(), vd.Sarsa(alpha_decay=[0, 1]), vd.VDBE(delta=[0, 0.5])
    options = {"episodes": 9, "seeds": 2, "record": ["q", "epsilon"]}
    result = vd.sweep(env, learner, strategy, **options)
    assert (result.final_epsilon.sel(delta=0) == 1).all()
    constant = vd.sweep(env, vd.Sarsa(), strategy, **options)
    np.testing.assert_array_equal(result.q.sel(alpha_decay=0), constant.q)


def test_slices_and_executors_change_nothing(monkeypatch):
    arguments = rough_task(), vd.QLearning(), vd.VDBE([0.1, 1])
    options = {"episodes": 60, "seeds": 300, "workers": 2}
    whole = vd.sweep(*arguments, **options)
    runs = vd.train_grid(KEY, *arguments, episodes=60, seeds=300)
    np.testing.assert_array_equal(whole.returns, runs.returns)
    monkeypatch.setattr(worker, "SLICE_SECONDS", 0)
    with concurrent.futures.ThreadPoolExecutor(2) as executor:
        assert vd.sweep(*arguments, **options, executor=executor).identical(whole)


def test_a_study_has_a_group_for_each_pair():
    strategies = {"low": vd.Softmax(0.1), "a/b": vd.Softmax([1, 2])}
    tree = vd.study(CLIFF, vd.Sarsa(), strategies, episodes=3, seeds=1)
    assert [node.path for node in tree.leaves] == ["/sarsa/low", "/sarsa/a_b"]
    assert tree["sarsa/a_b"].attrs["strategy"] == "a/b"
    with pytest.raises(ValueError, match="its own label"):
        vd.study(CLIFF, vd.Sarsa(), [vd.Softmax(1), vd.Softmax(2)], episodes=3, seeds=1)


def test_the_progress_bar_shows_only_when_wanted(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    vd.sweep(CLIFF, vd.Sarsa(), vd.Softmax(), episodes=3, seeds=1)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    vd.sweep(CLIFF, vd.Sarsa(), vd.Softmax(), episodes=3, seeds=1)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"strategy": vd.EpsilonGreedy(1.5)}, r"epsilon must be in \[0, 1\], got 1.5"),
        ({"strategy": vd.VDBE([1, 0])}, "sigma must be greater than 0"),
        ({"strategy": vd.VDBE([])}, "sigma is an empty list"),
        ({"strategy": vd.VDBE([1, 2, 1.0])}, "sigma repeats the value 1"),
        ({"strategy": vd.VDBE([[1, 2]])}, "sigma must be a number or a flat list"),
        ({"strategy": vd.VDBE("1")}, "sigma must be a number"),
        ({"strategy": vd.VDBE(None)}, "sigma must be a number"),
        ({"strategy": vd.Softmax(1e-50)}, "tau = 1e-50 does not fit"),
        ({"strategy": vd.MaxBoltzmann(norm_min=2)}, "norm_min must be below"),
        ({"strategy": vd.Greedy}, r"call it, as in Greedy\(\)"),
        ({"learner": vd.QLearning(float("nan"))}, "alpha must be in"),
        ({"learner": vd.QLearning(q_init=float("inf"))}, "q_init must be finite"),
        ({"learner": vd.QLearning(draw_before_update=[True])}, "draw_before_update"),
        ({"episodes": 0}, "episodes must be from 1"),
        ({"episodes": 2.5}, "episodes must be a whole number"),
        ({"episodes": 10**8}, "past the limit of 2,147,483,647 steps"),
        ({"seeds": [1, 2**32 + 1]}, "seeds must be from 0 to 4,294,967,295"),
        ({"seeds": [1, 1]}, "seeds repeats"),
        ({"seeds": []}, "seeds must hold"),
        ({"seeds": True}, "seeds must be a whole number"),
        ({"seeds": 10**6, "strategy": vd.VDBE(np.arange(1, 200))}, "runs are past the limit"),
        ({"seeds": 10**6, "episodes": 10**6}, "stream them to a store with out="),
        ({"record": ["length"]}, "did you mean 'lengths'"),
        ({"workers": 0}, "workers"),
        ({"executor": "localhost"}, "executor must be"),
    ],
)
def test_bad_input_is_refused_before_anything_compiles(changes, message, compilations):
    good = {"env": CLIFF, "learner": vd.Sarsa(), "strategy": vd.VDBE(), "episodes": 5, "seeds": 2}
    with pytest.raises(ValueError, match=message):
        vd.sweep(**good | changes)
    assert not compilations


def test_pure_functions_check_the_values_that_they_can_see():
    with pytest.raises(ValueError, match="sigma must be greater"):
        jax.jit(lambda k: vd.train(k, CLIFF, vd.Sarsa(), vd.VDBE(0), episodes=1))(KEY)
    with pytest.raises(ValueError, match="sigma must be one number"):
        vd.train(KEY, CLIFF, vd.Sarsa(), vd.VDBE([1, 2]), episodes=1)


@given(st.lists(st.integers(1, 7), min_size=1, max_size=4).map(tuple), st.integers(0, 100))
def test_chunks_are_unbroken_ranges_that_cover_the_grid(shape, most):
    numbers, seen = np.arange(np.prod(shape)).reshape(shape), []
    for region in chunks.regions(shape, chunks.chunk_shape(shape, most)):
        assert numbers[region].ravel().tolist() == list(chunks.runs_of(region, shape))
        assert numbers[region].size <= max(most, 1)
        seen += chunks.runs_of(region, shape)
    assert seen == list(range(numbers.size))
