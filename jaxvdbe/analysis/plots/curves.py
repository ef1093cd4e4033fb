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
    level = found[0].attrs.get("optimal_return") if optimum is True else optimum
    level = None if level is False else level
    return _draw(found, ax, "returns", "Return per episode", smooth, confidence, level)


def exploration(
    results: Results, ax: Axes | None = None, *, smooth: int = 1, confidence: float = 0.95
) -> Axes:
    """The mean exploration rate of each episode."""
    found = pairs(results)
    if not all("exploration" in pair for pair in found):
        raise ValueError(
            'these results have no exploration rates: sweep with record=["exploration"]'
        )
    ax = _draw(found, ax, "exploration", "Exploration rate", smooth, confidence)
    ax.set_ylim(-0.02, 1.02)
    return ax


def regret(
    results: Results,
    ax: Axes | None = None,
    *,
    env: Environment | None = None,
    confidence: float = 0.95,
) -> Axes:
    """The cumulative regret against the task's optimal return."""
    found = pairs(results)
    best = optimum_of(found[0], env)

    def accumulated(returns: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return ((best - returns) * sizes).cumsum(-1)

    return _draw(found, ax, "returns", "Cumulative regret", 1, confidence, None, accumulated)


def _draw(
    found: list[xr.Dataset],
    ax: Axes | None,
    variable: str,
    quantity: str,
    smooth: int,
    confidence: float,
    optimum: float | None = None,
    transform: Callable[[np.ndarray, np.ndarray], np.ndarray] = lambda values, sizes: values,
) -> Axes:
    ax, lines = style.axes_or_new(ax), []
    settings, total = style.some_settings(found)
    looks, bands = style.setting_styles(found, [values for _, values, _ in settings]), []
    for (name, values, runs), look in zip(settings, looks, strict=True):
        x, band = _curve(runs, variable, smooth, confidence, transform)
        label = style.line_label(name, values, runs.sizes["seed"] - int(band.n.min()))
        marker = "o" if len(x) == 1 else None
        lines += ax.plot(x, band.mean, linewidth=1.2, marker=marker, label=label, gid=label, **look)
        bands += [(x, band, look["color"])] if (band.n > 1).any() else []
    lines += style.add_optimum(ax, optimum)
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

    moments = over_seeds(runs, variable, lambda values: averaged(transform(values, sizes)))
    return averaged(runs.episode.values + (sizes + 1) / 2), with_interval(*moments, confidence)
