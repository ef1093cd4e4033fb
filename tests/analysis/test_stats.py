import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats as scipy_stats
from support import NOISY, made_up

import jaxvdbe as vd
from jaxvdbe.analysis import results as reading
from jaxvdbe.analysis.estimates import holm


@pytest.mark.parametrize("slab", [2**21, 50])
def test_the_summary_is_scipys(slab, monkeypatch):
    monkeypatch.setattr(reading, "_SLAB_VALUES", slab)
    table = vd.stats.summary(made_up(NOISY), confidence=0.9)
    for window, scores in ("all", NOISY.mean(-1)), ("last 2", NOISY[..., -2:].mean(-1)):
        rows = table[table.window == window]
        low, high = scipy_stats.ttest_1samp(scores, 0, axis=1).confidence_interval(0.9)
        wanted = [scores.mean(1), scipy_stats.sem(scores, 1), low, high]
        wanted += [scipy_stats.trim_mean(scores, 0.25, 1), np.full(3, 1 / 16), [1, 10, 100]]
        np.testing.assert_allclose(
            rows[["mean", "se", "low", "high", "iqm", "truncated", "sigma"]].T, wanted
        )
    _, mean, error = reading.over_seeds(made_up(NOISY[:1]), "returns")
    np.testing.assert_allclose([mean, error], [NOISY[0].mean(0), scipy_stats.sem(NOISY[0])])


def test_small_samples():
    found = vd.stats.estimate([0, 0, 0, 100, 100])
    assert (found.mean, found.se) == pytest.approx((40, 24.49), abs=0.005)
    equal, single = vd.stats.estimate([0.1] * 7), vd.stats.estimate([3])
    assert equal.low == equal.high == 0.1
    assert single.mean == 3 and np.isnan([single.se, single.low, single.high]).all()


def test_bins_are_weighted_by_their_episodes():
    result = made_up([[[1, 2, 8]]], bin=4, episodes=10)
    assert vd.stats.summary(result, last=6)["mean"].tolist() == [2.8, 4]
    with pytest.raises(ValueError, match="would split a bin"):
        vd.stats.summary(result, last=5)


def test_paired_comparisons_are_scipys_with_corrections():
    table, scores = vd.stats.compare(made_up(NOISY), {"sigma": 1}), NOISY.mean(-1)
    tests = scipy_stats.ttest_rel(scores[1:], scores[[0, 0]], axis=1)
    assert table.sigma.tolist() == [10, 100]
    np.testing.assert_allclose(table.p, tests.pvalue)
    np.testing.assert_allclose(table.p_holm, tests.pvalue * [2, 1])
    np.testing.assert_allclose([table.low, table.high], tests.confidence_interval(0.975))
    assert holm(np.array([0.04, 0.01, 0.03, np.nan])) == pytest.approx(
        [0.06, 0.03, 0.06, np.nan], nan_ok=True
    )


def test_a_comparison_pairs_seeds_by_number():
    both = [made_up(NOISY), made_up(NOISY + 2, strategy="other").isel(seed=slice(None, 4, -1))]
    baseline = {"strategy": "VDBE", "sigma": 10}
    row = vd.stats.compare(both, baseline, {"strategy": "other", "sigma": 10}).iloc[0]
    assert (row.seeds, row.difference, row.se) == pytest.approx((16, 2, 0))
    with pytest.raises(ValueError, match="several settings"):
        vd.stats.compare(both, {"sigma": 10})


def test_the_best_setting_is_scored_on_other_seeds():
    lucky = np.zeros((3, 8, 1))
    lucky[1, :4], lucky[1, 4:] = 5, -1
    row = vd.stats.best(made_up(lucky)).iloc[0]
    assert (row.sigma, row["mean"], row.seeds, row.ties, row.at_edge) == (10, -1, 4, 0, "")
    row = vd.stats.best(made_up(np.ones((3, 8, 1)))).iloc[0]
    assert (row.ties, row.at_edge) == (2, "sigma")


def test_the_worst_case():
    row = vd.stats.worst_case(
        made_up(np.array([96, 100, 20, 94])[:, None, None] * np.ones((4, 3, 2)))
    ).iloc[0]
    assert (row.sigma, row["mean"], row.near_best) == (100, 20, 0.5)


def test_diverged_runs_are_counted_and_never_averaged():
    returns = NOISY.copy()
    returns[1, ::2] = np.nan
    row = vd.stats.summary(made_up(returns)).iloc[2]
    assert (row.seeds, row.diverged, row["mean"]) == pytest.approx((10, 11, NOISY[1, 1::2].mean()))
    assert vd.stats.best(made_up(returns)).sigma[0] != 10
    assert vd.stats.worst_case(made_up(returns)).sigma[0] == 10


@pytest.mark.parametrize(
    ("label", "cell"), [("=1+1", "'=1+1"), ("-x", "'-x"), ("@a", "'@a"), ('a,"b"\nc', 'a,"b"\nc')]
)
def test_labels_stay_text_in_csv(label, cell):
    text = vd.stats.to_csv(vd.stats.summary(made_up(NOISY - 9, strategy=label)))
    table = pd.read_csv(io.StringIO(text))
    assert set(table.strategy) == {cell} and (table["mean"] < 0).all()


def test_selections_of_episodes():
    result = made_up(NOISY).assign_attrs(optimal_return=0)
    for episodes, window in (3, "3 to 3"), (slice(2, 5), "2 to 5"):
        row = vd.stats.summary(result.sel(sigma=1, episode=episodes)).iloc[0]
        assert row.window == window and np.isnan(row.truncated)
        assert row["mean"] == pytest.approx(
            float(result.returns.sel(sigma=1, episode=episodes).mean())
        )
    for broken in result.coarsen(episode=4).mean(), result.isel(episode=[0, 5]):
        with pytest.raises(ValueError, match="unbroken range"):
            vd.stats.regret(broken)
    with pytest.raises(ValueError, match="from the first episode"):
        vd.stats.regret(result.sel(episode=slice(2, 5)))


def test_a_setting_can_be_named_as_it_is_printed():
    result = made_up(NOISY, sigma=[0.06309573444, 0.3981071706, 1])
    assert vd.stats.compare(result, {"sigma": 0.0631}).sigma.tolist() == [0.3981071706, 1]
    with pytest.raises(ValueError, match=r"the nearest are 0.0631, 0.3981, 1"):
        vd.stats.compare(result, {"sigma": 0.5})
    with pytest.raises(ValueError, match=r"no setting has sigma = 0\.9995"):
        vd.stats.compare(result, {"sigma": 0.9995})
