"""Statistics over seeds, as tidy pandas tables.

A run's *score* is its mean return, over all episodes or over the `last` ones. Runs that diverged
are left out of every figure and counted in the column `diverged`.
"""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxvdbe.analysis.differences import episodes_of, identity_of, task_names, task_of
from jaxvdbe.analysis.estimates import estimate, holm, interquartile_mean
from jaxvdbe.analysis.results import (
    Results,
    axes_of,
    bin_sizes,
    columns_of,
    default_last,
    is_whole,
    pairs,
    scores,
    selected,
    swept_axes,
)
from jaxvdbe.core.errors import Refusal
from jaxvdbe.envs.base import Environment
from jaxvdbe.exact.horizon import optimal_return
from jaxvdbe.sweeps.describe import task_settings

__all__ = ["best", "compare", "estimate", "regret", "summary", "to_csv", "worst_case"]

NEAR_BEST = 0.05


def summary(results: Results, *, last: int | None = None, confidence: float = 0.95) -> pd.DataFrame:
    """Two rows for each setting: all episodes, and the last ones, by default an eighth.

    The columns after the setting are `window`, `seeds`, `diverged`, `mean`, `se`, the interval
    `low` and `high`, `iqm`, and `truncated`, the share of all episodes cut off by the step limit.
    With a recorded `greedy_return`, a third row has the window `greedy`.
    """
    tables = []
    for pair in pairs(results):
        final = default_last(pair) if last is None else last
        whole = is_whole(pair)
        every = "all" if whole else "{} to {}".format(*episodes_of(pair))
        windows = dict(zip([every, f"last {final}"], scores(pair, None, final), strict=True))
        if "greedy_return" in pair:
            windows["greedy"] = _by_run(pair, "greedy_return")
        cut_off = np.where(np.isfinite(windows[every]) & whole, _by_run(pair, "truncated"), np.nan)
        share = estimate(_by_setting(cut_off)).mean / pair.attrs["episodes"]
        rows = [
            _settings(pair)
            .assign(window=name, **_figures(score, confidence))
            .assign(iqm=interquartile_mean(_by_setting(score)), truncated=share)
            for name, score in windows.items()
        ]
        tables.append(pd.concat(rows).sort_index(kind="stable"))
    return _joined(tables)


def compare(
    results: Results,
    baseline: Mapping[str, Any],
    others: Mapping[str, Any] | None = None,
    *,
    last: int | None = None,
    confidence: float = 0.95,
) -> pd.DataFrame:
    """Paired differences, seed by seed, of other settings' scores from a baseline's.

    Settings are named like `{"strategy": "vdbe", "sigma": 1}`, and `others` are by default all.
    `p` is that of the paired t-test. Over many rows, `p_holm` is corrected by Holm's method, and
    the intervals by Bonferroni's, so that they all hold at once with the given confidence.
    """
    results = pairs(results)
    base, *more = selected(results, baseline)
    if more or len(_settings(base)) > 1:
        raise Refusal(f"the baseline {dict(baseline)} fits several settings: name just one")
    reference, named = scores(base, last)[0].ravel(), _settings(base).iloc[0]
    found = []
    for pair in selected(results, others or {}):
        _, own, theirs = np.intersect1d(pair.seed, base.seed, return_indices=True)
        if not len(own):
            raise Refusal("a paired comparison needs seeds in common")
        _check_comparable(pair, base, last)
        settings, gaps = _settings(pair), _by_setting(scores(pair, last)[0])[:, own]
        same = all(pair.attrs[name] == base.attrs[name] for name in ("settings", "differences"))
        other = ~(same & (settings.reindex(columns=named.index) == named).all(axis=1).to_numpy())
        found.append((settings[other], gaps[other] - reference[theirs]))
    if not (tests := sum(len(settings) for settings, _ in found)):
        raise Refusal("there is no other setting to compare the baseline with")
    level = 1 - (1 - confidence) / tests
    tables = [s.assign(**_figures(gaps, level), p=estimate(gaps).p_value) for s, gaps in found]
    table = _joined(tables).rename(columns={"mean": "difference"})
    return table.assign(p_holm=holm(table.p.to_numpy()))


def _check_comparable(pair: xr.Dataset, base: xr.Dataset, last: int | None) -> None:
    if task_of(pair) != task_of(base):
        names = " and ".join(task_names([base, pair]))
        raise Refusal(f"a paired comparison needs one task, and these are different tasks: {names}")
    spans = [episodes_of(base), episodes_of(pair)]
    if last is not None:
        spans = [(end + 1 - last, end) for _, end in spans]
    if spans[0] != spans[1]:
        both = " and ".join(f"{first} to {end}" for first, end in spans)
        raise Refusal(f"a paired comparison needs the same episodes, not {both}: select with .sel")


def best(results: Results, *, last: int | None = None, confidence: float = 0.95) -> pd.DataFrame:
    """Each pair's best setting: chosen on the first half of the seeds, and scored on the rest.

    Settings with the fewest diverged runs come first. `ties` counts those that the first half
    cannot tell from it, by paired tests with Holm's correction. `at_edge` names the axes on whose
    lowest or highest value it lies, beyond which there may be a better one.
    """
    tables = []
    for pair in pairs(results):
        score, settings = _by_setting(scores(pair, last)[0]), _settings(pair)
        if len(settings) > 1 and score.shape[1] < 2:
            raise Refusal("the best setting needs 2 seeds or more: to choose on, and to score on")
        choosing, scoring = np.split(score, [score.shape[1] // 2], axis=1)
        if len(settings) == 1:
            choosing = scoring = score
        first = estimate(choosing)
        top = int(np.lexsort((-first.mean, -first.n))[0])
        gaps = estimate(np.delete(choosing, top, axis=0) - choosing[top])
        ties = (gaps.n > 0) & ~(holm(gaps.p_value) < 1 - confidence)
        chosen = settings.iloc[[top]]
        edges = [
            axis
            for axis in swept_axes(pair)
            if settings[axis][top] in settings[axis].agg(["min", "max"]).values
        ]
        figures = _figures(scoring[[top]], confidence)
        tables.append(chosen.assign(**figures, ties=ties.sum(), at_edge=" ".join(edges)))
    return _joined(tables)


def worst_case(
    results: Results, *, last: int | None = None, confidence: float = 0.95
) -> pd.DataFrame:
    """Each pair's setting of the lowest mean score, where those with more diverged runs are lower.

    `near_best` is the share of the pair's grid whose mean is within 5% of the pair's highest.
    """
    tables = []
    for pair in pairs(results):
        score = scores(pair, last)[0]
        table = _settings(pair).assign(**_figures(score, confidence))
        sound = table["mean"].where(table.diverged == 0)
        near = sound >= sound.max() - NEAR_BEST * abs(sound.max())
        lowest = table.sort_values(["diverged", "mean"], ascending=[False, True], kind="stable")
        tables.append(lowest[:1].assign(near_best=near.mean()))
    return _joined(tables)


def regret(results: Results, env: Environment | None = None) -> xr.DataArray:
    """The cumulative regret Σ (optimal return - return) of each run, up to each episode or bin.

    Results carry their optimum, unless the task is very large: then pass `env`.
    """
    result, *more = pairs(results)
    if more:
        raise Refusal('regret takes one pair, such as results["q_learning/vdbe"]')
    sizes = xr.DataArray(bin_sizes(result), dims="episode")
    gaps = (optimum_of(result, env) - result.returns.astype(float)) * sizes
    dimensions = results.returns.dims if isinstance(results, xr.Dataset) else gaps.dims
    total = gaps.cumsum("episode", skipna=False).rename("regret")
    return total.squeeze([name for name in total.dims if name not in dimensions])


def optimum_of(result: xr.Dataset, env: Environment | None) -> float:
    """What regret is measured against."""
    if result.episode[0] != 0:
        raise Refusal("regret adds up from the first episode: select episodes afterwards")
    if env is None and "optimal_return" not in result.attrs:
        raise Refusal("regret needs the optimal return: pass the tabular task as env")
    if env is None:
        return result.attrs["optimal_return"]
    own = task_of(result)  # The tables of a task that is a class cannot be held against it.
    if "class" not in json.loads(own) and own not in ("{}", identity_of(task_settings(env))):
        raise Refusal(f"env is not the task of these results, {task_names([result])[0]}")
    return optimal_return(env)


def to_csv(table: pd.DataFrame, path: str | os.PathLike[str] | None = None) -> str | None:
    """Write a table as CSV, or return that text.

    Text that a spreadsheet would run as a formula gets an apostrophe in front.
    """
    texts = table.select_dtypes(exclude=["number", "bool"]).columns
    safe = {name: table[name].replace(r"^(?=\s*[=+\-@]|[\t\r])", "'", regex=True) for name in texts}
    return table.assign(**safe).to_csv(path, index=False, lineterminator="\n")


def _by_run(pair: xr.Dataset, variable: str) -> np.ndarray:
    return pair[variable].transpose(*axes_of(pair), "seed").values.astype(float)


def _by_setting(score: np.ndarray) -> np.ndarray:
    return score.reshape(-1, score.shape[-1])


def _settings(pair: xr.Dataset) -> pd.DataFrame:
    """A row for each setting, in the order of the grid."""
    axes = axes_of(pair)
    grids = np.meshgrid(*(pair[axis].values for axis in axes), indexing="ij")
    labels = {name: x.item() for name, x in columns_of(pair).items() if name not in axes}
    values = {axis: grid.ravel() for axis, grid in zip(axes, grids, strict=True)}
    return pd.DataFrame(labels | values, index=range(grids[0].size if axes else 1))


def _figures(score: np.ndarray, confidence: float) -> dict[str, Any]:
    figures = estimate(_by_setting(score), confidence)._asdict()
    seeds = figures.pop("n")
    return {"seeds": seeds, "diverged": score.shape[-1] - seeds} | figures


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """One table, with every pair's axes in front of the figures."""
    table = pd.concat(tables, ignore_index=True)
    start = "window" if "window" in table else "seeds"
    figures = list(tables[0].loc[:, start:].columns)
    return table[[name for name in table if name not in figures] + figures]
