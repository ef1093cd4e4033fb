import numpy as np
import pandas as pd
import pytest
from support import assert_mean_is

from jaxvdbe.analysis.estimates import estimate
from jaxvdbe.paper import experiments
from jaxvdbe.paper.reproduce import reproduce
from jaxvdbe.paper.verdicts import Check, Claim

# The last 50 episodes in independent scalar implementations: the values, and their own error.
CLIFF = {
    ("sarsa", "vdbe"): ([-1079, -1068, -850, -17, -15.4], [5, 5, 10, 0.2, 0.1]),
    ("sarsa", "vdbe_softmax"): ([-16.9, -16.9, -16.5, -14.3, -13.9], [0.1] * 5),
    ("q_learning", "vdbe"): ([-13] * 5, [0.01] * 5),
}
BANDITS = {("sarsa", "vdbe"): ([4, 213, 357, 370, 315], [1, 1, 1, 2, 5])}


@pytest.mark.slow
def test_the_reproduction_with_fewer_seeds(tmp_path, monkeypatch):
    run, seen = experiments.Experiment.run, []
    monkeypatch.setattr(experiments.Experiment, "run", lambda *a: seen.append(run(*a)) or seen[-1])
    report = reproduce(tmp_path, seeds=100)

    verdicts = pd.read_csv(tmp_path / "claims.csv").groupby("claim").verdict.first()
    wanted = ["holds in part" if number in (1, 7, 8) else "holds" for number in range(1, 13)]
    assert [verdict.partition(",")[0] for verdict in verdicts] == wanted
    assert report == (tmp_path / "claims.md").read_text("utf-8") and report.count("Verdict") == 12
    assert len(list(tmp_path.glob("figure*.png"))) == 6
    for sweeps, known in zip(seen, (CLIFF, BANDITS), strict=True):
        for pair, (values, errors) in known.items():
            scores = sweeps[pair].returns[..., -50:].mean("episode").values
            for samples, value, error in zip(scores, values, errors, strict=True):
                assert_mean_is(samples, value, error)


@pytest.mark.parametrize(
    ("means", "verdict"),
    [
        ([9, 9], "holds"),
        ([9, -9], "holds in part"),
        ([-9, -9], "does not hold"),
        ([9, 0.1], "holds, but more seeds could change that"),
        ([9, -9, 0.1], "holds in part"),
    ],
)
def test_verdicts_come_from_the_data(means, verdict):
    checks = [Check("x", estimate(mean + np.array([-1, 0, 1])), low=0) for mean in means]
    assert Claim("words", checks).verdict == verdict
