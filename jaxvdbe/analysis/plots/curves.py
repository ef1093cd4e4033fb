"""Curves over episodes: the mean over seeds, with a confidence band."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from jaxvdbe.analysis.estimates import with_interval
from jaxvdbe.analysis.plots import style
from jaxvdbe.analysis.results import Results, bin_sizes, over_seeds, pairs
from jaxvdbe.analysis.stats import optimum_of
from jaxvdbe.core.checks import whole_number
from jaxvdbe.core.errors import Refusal
from jaxvdbe.envs.base import Environment

_CLEAR_BANDS = 10
MAX_POINTS = 2000
"""A longer curve is averaged down to about this many points."""


def learning_curves(
    results: Results,
    ax: Axes | None = None,
    *,
    optimum: bool | float = True,
    smooth: int = 1,
    confidence: float = 0.95,
) -> Axes:
    """The return of each episode, for each setting.

    `smooth` averages that many points into one. `optimum` draws the task's optimal return as a
    line, if the results know it, or a given number. Past 30 settings, 30 are shown.
    """
    found = pairs(results)
    levels = style.optima(found) if optimum is True else {}
    if not isinstance(optimum, bool | None):
        levels = {f"optimum, {optimum:.4g}": optimum}
    return _draw(found, ax, "returns", "Return per episode", smooth, confidence, levels)


def exploration(
    results: Results, ax: Axes | None = None, *, smooth: int = 1, confidence: float = 0.95
) -> Axes:
    """The mean exploration rate of each episode."""
    found = pairs(results)
    if not all("exploration" in pair for pair in found):
        raise Refusal('these results have no exploration rates: sweep with record=["exploration"]')
    ax = _draw(found, ax, "exploration", "Exploration rate", smooth, confidence, {})
    ax.set_ylim(-0.02, 1.02)
    return ax


def regret(
    results: Results,
    ax: Axes | None = None,
    *,
    env: Environment | None = None,
    confidence: float = 0.95,
) -> Axes:
    """The cumulative regret against the optimal return of each result's own task."""
    found = [pair.assign_attrs(optimal_return=optimum_of(pair, env)) for pair in pairs(results)]

    def accumulated(returns: np.ndarray, runs: xr.Dataset) -> np.ndarray:
        return ((runs.attrs["optimal_return"] - returns) * bin_sizes(runs)).cumsum(-1)

    return _draw(found, ax, "returns", "Cumulative regret", 1, confidence, {}, accumulated)


def _draw(
    found: list[xr.Dataset],
    ax: Axes | None,
    variable: str,
    quantity: str,
    smooth: int,
    confidence: float,
    optima: dict[str, float],
    transform: Callable[[np.ndarray, xr.Dataset], np.ndarray] = lambda values, runs: values,
) -> Axes:
    smooth = whole_number("smooth", smooth)
    ax, lines = style.axes_or_new(ax), []
    settings, total = style.some_settings(found)
    looks, bands = style.setting_styles(found, [values for _, values, _ in settings]), []
    for (name, values, runs), look in zip(settings, looks, strict=True):
        x, band = _curve(runs, variable, smooth, confidence, transform)
        label = style.line_label(name, values, runs.sizes["seed"] - int(band.n.min()))
        marker = "o" if len(x) == 1 else None
        lines += ax.plot(x, band.mean, linewidth=1.2, marker=marker, label=label, gid=label, **look)
        bands += [(x, band, look["color"])] if (band.n > 1).any() else []
    style.note_divergence(ax, found)
    lines += style.add_optima(ax, optima)
    if many := len(settings) > _CLEAR_BANDS:  # Then the lines set the scale, and bands fade.
        ax.set_ylim(ax.get_ylim())
    for x, band, colour in bands:
        ax.fill_between(x, band.low, band.high, color=colour, alpha=0.06 if many else 0.22, lw=0)
    style.add_legend(ax, lines, total)
    style.dress(ax, "Episode", quantity)
    ax.set_title(style.title(found))
    ax.margins(x=0.01)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    return ax


def _curve(
    runs: xr.Dataset, variable: str, smooth: int, confidence: float, transform: Any
) -> tuple[np.ndarray, Any]:
    """The middle episode of each point, counted from 1, and the estimate there."""
    sizes = bin_sizes(runs)
    starts = np.arange(0, len(sizes), max(smooth, -(-len(sizes) // MAX_POINTS)))

    def averaged(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values * sizes, starts, axis=-1) / np.add.reduceat(sizes, starts)

    moments = over_seeds(runs, variable, lambda values: averaged(transform(values, runs)))
    return averaged(runs.episode.values + (sizes + 1) / 2), with_interval(*moments, confidence)
