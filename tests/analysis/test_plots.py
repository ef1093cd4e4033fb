import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats
from support import NOISY, made_up

import jaxvdbe as vd


@pytest.fixture
def ax():
    return Figure(layout="constrained").subplots()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_learning_curves_show_the_mean_and_its_band(ax):
    assert vd.plots.learning_curves(made_up(NOISY), ax, optimum=2) is ax
    np.testing.assert_allclose(ax.lines[1].get_xydata().T, [np.arange(1, 17), NOISY[1].mean(0)])
    low, high = stats.ttest_1samp(NOISY[1], 0).confidence_interval()
    band = ax.collections[1].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((low.min(), high.max()))
    assert legend(ax) == ["σ = 1", "σ = 10", "σ = 100", "optimum, 2"]


def test_one_seed_has_no_band_and_diverged_runs_are_named(ax):
    returns = NOISY[:, :1].copy()
    returns[2] = np.nan
    vd.plots.learning_curves(made_up(returns), ax)
    assert not ax.collections and legend(ax)[2] == "σ = 100 (1 diverged)"


def test_many_settings_are_thinned_and_told_apart(ax):
    vd.plots.learning_curves(made_up(np.zeros((9, 8, 2, 3)), a=np.arange(9), b=np.arange(8)), ax)
    assert len({(line.get_color(), str(line._dash_pattern)) for line in ax.lines}) == 30
    assert ax.get_legend().get_title().get_text() == "30 of 72 shown"


@pytest.mark.parametrize("file_format", ["png", "svg", "pdf"])
def test_labels_stay_text(ax, file_format):
    both = [made_up(NOISY[:1], strategy=label) for label in (r"$\bad{$", "_hidden")]
    vd.plots.learning_curves(both, ax).figure.savefig(io.BytesIO(), format=file_format)
    assert legend(ax) == [r"\$\bad{\$, σ = 1", "_hidden, σ = 1"]


def test_sensitivity_is_in_the_order_of_its_axis(ax):
    vd.plots.sensitivity(made_up(NOISY, sigma=[100, 1, 10]), ax, last=4)
    means = NOISY[[1, 2, 0], :, -4:].mean((1, 2))
    np.testing.assert_allclose(ax.lines[0].get_xydata().T, [[1, 10, 100], means])
    assert ax.get_xscale() == "log"


def test_a_heat_map(ax):
    values = np.arange(6.0).reshape(2, 3)
    result = made_up(values[..., None, None], alpha=[0.5, 0.1], sigma=[1, 2, 3])
    vd.plots.heat_map(result, ax, x="alpha")
    np.testing.assert_array_equal(ax.images[0].get_array(), values[::-1].T)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("α", "σ")
    with pytest.raises(ValueError, match="two axes"):
        vd.plots.heat_map(made_up(NOISY), ax)


def test_plots_of_a_real_sweep():
    record = ["q", "epsilon", "exploration"]
    agent = vd.QLearning(0.8, 1), vd.VDBE([1, 2])
    result = vd.sweep(vd.envs.cliff_walking(), *agent, episodes=200, seeds=4, record=record)
    a, b, c, d = Figure().subplots(4)
    vd.plots.grid(one := result.sel(sigma=1), a, path=True)
    assert a.images[0].get_array()[3, 0] == pytest.approx(-13, abs=1e-3)
    assert a.lines[0].get_xydata().tolist() == [[0, 3], *([x, 2] for x in range(12)), [11, 3]]
    vd.plots.grid(one, b, show="epsilon")
    assert b.images[0].get_array()[0, 5] == pytest.approx(float(one.final_epsilon[:, 5].mean()))
    rates = vd.plots.exploration(result, c).lines[0].get_ydata()
    assert rates[0] > 0.5 and rates[-1] < 1e-3
    total = vd.plots.regret(one, d).lines[0].get_ydata()[-1]
    assert total == pytest.approx(float((-13 - one.returns).sum("episode").mean()))
    with pytest.raises(ValueError, match="one setting"):
        vd.plots.grid(result, a)
