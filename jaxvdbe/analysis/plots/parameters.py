"""The score against one parameter or two."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib import ticker
from matplotlib.axes import Axes

from jaxvdbe.analysis.estimates import estimate
from jaxvdbe.analysis.plots import style
from jaxvdbe.analysis.results import Results, axes_of, is_whole, pairs, scores, shown, swept_axes
from jaxvdbe.core.checks import choose
from jaxvdbe.core.errors import Refusal

_MOST_TICKS = 12
_MOST_NUMBERS = 64


def sensitivity(
    results: Results,
    ax: Axes | None = None,
    *,
    over: str | None = None,
    last: int | None = None,
    optimum: bool = True,
    confidence: float = 0.95,
) -> Axes:
    """The mean return, of all episodes or the `last`, against a parameter.

    `over` is by default each pair's last axis. A pair without that axis is drawn as a level.
    """
    found, lines = pairs(results), []
    known = {axis: None for pair in found for axis in swept_axes(pair)}
    if not known:
        raise Refusal("a sensitivity curve needs a parameter with several values")
    wanted = known if over is None else [choose(over, known, "axis")]
    along = [next((a for a in swept_axes(pair)[::-1] if a in wanted), None) for pair in found]
    settings, total = style.some_settings(found, along)
    ordered = len(found) == 1 and len(swept_axes(found[0])) == 2
    ax, looks = style.axes_or_new(ax), style.line_styles(len(settings), ordered=ordered)
    symbols = list(dict.fromkeys(style.symbol(axis) for axis in along if axis))
    for i, ((name, values, runs), look) in enumerate(zip(settings, looks, strict=True)):
        band, axes = estimate(scores(runs, last)[0], confidence), axes_of(runs)
        name += f" ({style.symbol(axes[0])})" if axes and len(symbols) > 1 else ""
        label = style.line_label(name, values, int((runs.sizes["seed"] - band.n).sum()))
        look |= {"label": label, "gid": label, "linewidth": 1.3}
        if axes:
            x = runs[axes[0]].values
            lines += ax.plot(
                x, band.mean, marker=style.MARKERS[i % 5], markersize=4 * (len(x) < 60), **look
            )
            ax.fill_between(x, band.low, band.high, color=look["color"], alpha=0.22, linewidth=0)
        else:
            lines.append(ax.axhline(band.mean, **look))
    swept = np.concatenate([p[a].values for p, a in zip(found, along, strict=True) if a])
    # Settings whose runs all diverged have no point, and the axis must still span them.
    ax.update_datalim([(swept.min(), 0), (swept.max(), 0)], updatey=False)
    ax.autoscale(axis="x")
    _scale(ax, swept)
    style.note_divergence(ax, found)
    lines += style.add_optima(ax, style.optima(found) if optimum else {})
    style.add_legend(ax, lines, total)
    style.dress(ax, ", ".join(symbols), _quantity(found, last))
    ax.set_title(style.title(found))
    return ax


def heat_map(
    results: Results,
    ax: Axes | None = None,
    *,
    x: str | None = None,
    y: str | None = None,
    last: int | None = None,
    **options: Any,
) -> Axes:
    """The mean return of one pair over two axes. A cross marks a setting with diverged runs.

    `options`, such as `norm` or `vmin`, go to `imshow`.
    """
    pair, *more = pairs(results)
    axes = swept_axes(pair)
    if more or len(axes) != 2:
        raise Refusal(f"a heat map needs one pair with two axes, not {axes}: select with .sel")
    x, y = (name and choose(name, axes, "axis") for name in (x, y))
    y, x = axes[::-1] if x == axes[0] or y == axes[1] else axes
    figures, labels = estimate(scores(pair, last)[0]), {a: pair[a].values for a in axes_of(pair)}
    mean, count = (
        xr.DataArray(values, labels, list(labels)).squeeze().sortby([y, x]).transpose(y, x)
        for values in (figures.mean, figures.n)
    )
    ax = style.axes_or_new(ax, (6.5, 4.8))
    options.setdefault("cmap", "viridis")
    image = ax.imshow(mean, origin="lower", aspect="auto", **options)
    ax.figure.colorbar(image, ax=ax, label=_quantity([pair], last))
    for axis, name in ((ax.xaxis, x), (ax.yaxis, y)):
        at = range(0, mean.sizes[name], -(-mean.sizes[name] // _MOST_TICKS))
        axis.set_ticks(at, [shown(value, 3) for value in mean[name].values[at]], fontsize="small")
    ax.tick_params("x", labelrotation=45 if mean.sizes[x] > 6 else 0)
    if mean.size <= _MOST_NUMBERS:
        *rgb, opacity = np.moveaxis(image.to_rgba(np.ma.masked_invalid(mean.values)), -1, 0)
        brightness = np.average(rgb, axis=0, weights=[0.3, 0.6, 0.1])
        for (row, column), value in np.ndenumerate(mean.values):
            colour = (
                "white" if opacity[row, column] > 0 and brightness[row, column] < 0.55 else "black"
            )
            text = f"{value:.4g}" if abs(value) >= 1000 else f"{value:.3g}".replace("nan", "")
            ax.text(column, row, text, ha="center", va="center", color=colour, fontsize="x-small")
    style.note_divergence(ax, [pair])
    rows, columns = np.nonzero(count.values < pair.sizes["seed"])
    if len(rows):
        ax.plot(columns + 0.3, rows + 0.3, "X", color="white", mec="black", label="runs diverged")
        ax.legend(loc="upper right", bbox_to_anchor=(1, -0.06), frameon=False, fontsize="small")
    ax.set(xlabel=style.symbol(x), ylabel=style.symbol(y), title=style.title([pair]))
    return ax


def _quantity(found: list[xr.Dataset], last: int | None) -> str:
    which = "episodes" if all(map(is_whole, found)) else "selected episodes"
    return f"Mean return, {'all' if last is None else f'last {last:,}'} {which}"


def _scale(ax: Axes, values: np.ndarray) -> None:
    """Logarithmic where that spreads the values better, with a linear piece for 0."""
    positive = np.unique(values[values > 0])
    if values.min() < 0 or len(positive) < 2 or positive[-1] / positive[0] < 10:
        return
    if np.diff(np.log(positive)).max() / np.ptp(np.log(positive)) > np.diff(
        positive
    ).max() / np.ptp(positive):
        return
    if values.min() == 0:
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive[0])), linscale=0.6)
    else:
        ax.set_xscale("log")
    ax.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    ax.xaxis.set_minor_formatter(ticker.NullFormatter())
    ax.autoscale(axis="x")
