"""Results of different tasks, windows or fixed numbers are told apart, or refused."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure
from support import NOISY, arms, made_up

import jaxvdbe as vd


def swept(env=None, strategy=None, learner=None):
    agent = learner or vd.QLearning(), strategy or vd.EpsilonGreedy()
    return vd.sweep(env or arms(0, 1), *agent, episodes=8, seeds=4)


def drawn(plot, results, **options):
    ax = plot(results, Figure().subplots(), **options)
    return {line.get_gid(): line.get_ydata()[-1] for line in ax.lines}


def test_each_task_has_its_own_optimum_and_is_not_compared_with_another():
    both = [swept(arms(0, 1)), swept(arms(0, 5), vd.EpsilonGreedy(0.5))]
    wanted = [
        float((8 * best - x.returns.sum("episode")).mean())
        for best, x in zip([1, 5], both, strict=True)
    ]
    assert list(drawn(vd.plots.regret, both).values()) == pytest.approx(wanted)
    levels = {k: x for k, x in drawn(vd.plots.learning_curves, both).items() if "optimum" in k}
    assert list(levels.values()) == [1, 5] and all("in 1 step" in label for label in levels)
    for table in vd.stats.summary, vd.stats.best, vd.stats.worst_case:
        assert table(both).task.nunique() == 2
    with pytest.raises(ValueError, match="different tasks"):
        vd.stats.compare(both, {"epsilon": 0.1})
    with pytest.raises(ValueError, match="not the task of these results"):
        vd.stats.regret(both[0], arms(0, 5))


@pytest.mark.slow
def test_tasks_are_named_by_the_options_in_which_they_differ():
    lakes = [swept(vd.envs.from_gymnasium("FrozenLake-v1", success_rate=x)) for x in (0.5, 0.625)]
    names = vd.stats.best(lakes).task.tolist()
    assert names == [f"FrozenLake-v1 (success_rate = {x})" for x in (0.5, 0.625)]
    assert "gymnasium" in json.loads(lakes[0].attrs["task_options"])


def test_a_fixed_number_that_differs_is_a_column_and_can_be_selected():
    results = [swept(strategy=vd.EpsilonGreedy(0.1)), swept(strategy=vd.EpsilonGreedy(0.5))]
    assert list(drawn(vd.plots.learning_curves, results))[:2] == ["ε = 0.1", "ε = 0.5"]
    row = vd.stats.compare(results, {"epsilon": 0.1}).iloc[0]
    gap = float((results[1].returns - results[0].returns).mean())
    assert (row.epsilon, row.difference) == pytest.approx((0.5, gap))
    results += [swept(strategy=vd.EpsilonGreedy([0.2]), learner=vd.QLearning(0.3))]
    table = vd.stats.worst_case(results)
    assert table[["alpha", "epsilon"]].values.tolist() == [[0.1, 0.1], [0.1, 0.5], [0.3, 0.2]]
    assert "gamma" not in table and "task" not in table


def test_results_that_differ_only_in_code():
    both = [made_up(NOISY).assign_attrs(code=code) for code in ("aaaa", "bbbb")]
    assert vd.stats.best(both).code.tolist() == ["aaaa", "bbbb"]


def test_other_episodes_are_a_column_and_are_not_compared():
    both = [made_up(NOISY[:1]), made_up(NOISY[:1] + 1, strategy="other").sel(episode=slice(8, 15))]
    assert vd.stats.best(both).episodes.tolist() == ["0 to 15", "8 to 15"]
    with pytest.raises(ValueError, match="same episodes, not 0 to 15 and 8 to 15"):
        vd.stats.compare(both, {"strategy": "vdbe"})
    assert vd.stats.compare(both, {"strategy": "vdbe"}, last=8).difference[0] == pytest.approx(1)


def test_masked_seeds_are_left_out_and_never_count_as_diverged():
    result = made_up(NOISY)
    masked = result.where(result.seed < 5)
    assert vd.stats.summary(masked).equals(vd.stats.summary(result.isel(seed=slice(5))))
    assert drawn(vd.plots.learning_curves, masked)["σ = 1"] == pytest.approx(
        NOISY[0, :5, -1].mean()
    )
    for selection, message in (
        (result.sel(seed=slice(100, 200)), "no seed is selected"),
        (result.where(result.seed < 0), "every run is masked"),
        (result.where(result.returns.mean("episode") > 0), "masked or missing"),
        (result.where(result.episode > 3), "masked or missing"),
        (result.assign(returns=result.returns.where(result.seed > 3)), "returns are missing"),
        ([], "no results"),
    ):
        with pytest.raises(ValueError, match=message):
            vd.stats.summary(selection)
    assert np.isfinite(vd.stats.summary(result.where(result.sigma > 1))["mean"]).all()


def test_joined_results_are_refused_and_close_numbers_stay_apart():
    two = [swept(strategy=vd.EpsilonGreedy(x)) for x in (0.99991, 0.99994)]
    assert list(drawn(vd.plots.learning_curves, two))[:2] == ["ε = 0.99991", "ε = 0.99994"]
    for axis, message in ("seed", "a seed twice"), (pd.Index([1, 2], name="epsilon"), "as a list"):
        with pytest.raises(ValueError, match=message):
            vd.stats.summary(xr.concat(two, axis))
