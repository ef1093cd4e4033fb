"""Which plots a store's results allow."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import xarray as xr
from matplotlib.figure import Figure

from jaxvdbe.analysis import plots, stats
from jaxvdbe.analysis.results import pairs, swept_axes, window
from jaxvdbe.sweeps.labels import folder_name

_STEM_BYTES = 160

Plots = Iterator[tuple[str, Callable[..., Any]]]


def draw_all(store: Path, last: int | None, smooth: int) -> Iterator[tuple[str, Figure]]:
    """Each figure, by the name of its file."""
    found = pairs(store)
    window(found[0], last)  # A bad `last` is refused before anything is written.
    bests = [_best_setting(pair, last) for pair in found]
    every = [_of_pair(pair, best, last, smooth) for pair, best in zip(found, bests, strict=True)]
    for group in [_overview(found, bests, last, smooth), *every]:
        for name, draw in group:
            figure = Figure(figsize=(8.5, 4.8), layout="constrained")
            draw(ax=figure.subplots())
            yield name, figure


def _best_setting(pair: xr.Dataset, last: int | None) -> xr.Dataset:
    """Its runs on the seeds that did not choose it, where there are any."""
    if not (axes := swept_axes(pair)):
        return pair
    seeds = pair.sizes["seed"]
    row = stats.best(
        pair if seeds > 1 else pair.isel(seed=[0, 0]).assign_coords(seed=[0, 1]), last=last
    ).iloc[0]
    return pair.sel({axis: [row[axis]] for axis in axes}).isel(seed=slice(seeds // 2, None))


def _overview(found: list[xr.Dataset], bests: list[xr.Dataset], last: Any, smooth: int) -> Plots:
    if len(found) > 1:
        yield "best_settings", functools.partial(_best_curves, bests, smooth)
    if len(found) > 1 and any(map(swept_axes, found)):
        yield "sensitivity", functools.partial(plots.sensitivity, found, last=last)


def _best_curves(bests: list[xr.Dataset], smooth: int, ax: Any) -> None:
    shared = plots.learning_curves(bests, ax, smooth=smooth).get_title()
    ax.set_title(": ".join(filter(None, [shared, "Each pair's best setting, on fresh seeds"])))


def _stem(pair: xr.Dataset) -> str:
    """A file's name has at most 255 bytes. A stem that is cut gets the pair's number."""
    stem = "-".join(folder_name(pair.attrs[kind]) for kind in ("learner", "strategy"))
    short = stem.encode()[:_STEM_BYTES].decode(errors="ignore")
    return stem if short == stem else f"{short}-{pair.attrs['position'] + 1}"


def _of_pair(pair: xr.Dataset, best: xr.Dataset, last: int | None, smooth: int) -> Plots:
    stem, axes = _stem(pair), swept_axes(pair)
    yield f"{stem}-curves", functools.partial(plots.learning_curves, pair, smooth=smooth)
    if "optimal_return" in pair.attrs:
        yield f"{stem}-regret", functools.partial(plots.regret, pair)
    if "exploration" in pair:
        yield f"{stem}-exploration", functools.partial(plots.exploration, pair, smooth=smooth)
    for axis in axes:
        yield (
            f"{stem}-{axis}-sensitivity",
            functools.partial(plots.sensitivity, pair, over=axis, last=last),
        )
    if len(axes) == 2:
        yield f"{stem}-heat-map", functools.partial(plots.heat_map, pair, last=last)
    for show, variable in ("value", "q"), ("epsilon", "final_epsilon"):
        if "layout" in pair.attrs and variable in pair:
            yield (
                f"{stem}-best-{show}-grid",
                functools.partial(plots.grid, best, show=show, path="q" in pair),
            )
