"""Reading results in pieces, so that a large store never has to fit in memory."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from jaxvdbe.analysis.differences import fixed_fields, with_differences
from jaxvdbe.core.checks import choose, finite_number, whole_number
from jaxvdbe.core.errors import Refusal
from jaxvdbe.sweeps import chunks
from jaxvdbe.training.program import DIMENSIONS

Results = xr.Dataset | xr.DataTree | str | os.PathLike[str] | list[Any]
"""What `sweep` or `study` returned or a selection of it, a store's path, or a list of these."""

_SLAB_VALUES = 2**21
_PER_RUN = ("seed", "episode", "state", "action")


def pairs(results: Results) -> list[xr.Dataset]:
    """One Dataset for each pair of a learner and a strategy, with what tells it from the others."""
    if not (found := _pairs(results)):
        raise Refusal("there are no results in this list")
    return with_differences(found)


def _pairs(results: Results) -> list[xr.Dataset]:
    if isinstance(results, list | tuple):
        return [pair for result in results for pair in _pairs(result)]
    if isinstance(results, str | os.PathLike):
        from jaxvdbe.sweeps.store.reading import open_store

        results = open_store(results)
    if isinstance(results, xr.DataTree):
        found = [node.to_dataset() for node in results.leaves]
        return _pairs(sorted(found, key=lambda pair: pair.attrs.get("position", 0)))
    if not (isinstance(results, xr.Dataset) and "settings" in results.attrs):
        raise Refusal(
            f"expected results of sweep or study, or a store's path, got {type(results).__name__}"
        )
    for name in ("seed", "episode"):
        if name not in results.coords:
            raise Refusal(f"these results have no {name}: pass them before averaging over it")
    for axis, size in results.sizes.items():
        if not size:
            raise Refusal(f"no {axis} is selected: the selection is empty")
    results = _without_masked_runs(results)
    _check_not_joined(results)
    if not results.episode.ndim:
        curves = [name for name in results.data_vars if DIMENSIONS.get(str(name)) == ("episode",)]
        results = results.drop_vars([*curves, "episode"]).merge(
            results[curves].expand_dims("episode", -1), combine_attrs="override"
        )
    _check_episodes(results)
    # A selected value stays an axis, of length 1, so that tables and legends still name it.
    single = [name for name, x in results.coords.items() if not x.ndim and name not in _PER_RUN[1:]]
    return [results.expand_dims(single)]


def _without_masked_runs(results: xr.Dataset) -> xr.Dataset:
    """`where` leaves NaN in the place of runs, and those must not count as diverged."""
    if results.diverged.dtype == bool:
        return results
    if "episode" not in results.diverged.dims:
        for axis in results.diverged.dims:
            is_kept = results.diverged.notnull().any(set(results.diverged.dims) - {axis})
            results = results.isel({axis: is_kept.values})
    if not results.diverged.size:
        raise Refusal("every run is masked: the selection is empty")
    if "episode" in results.diverged.dims or results.diverged.isnull().any():
        raise Refusal(
            "some runs or episodes of these results are masked or missing, as after where or "
            "concat: select whole seeds, settings or episodes with .sel, and pass several as a list"
        )
    return results.assign(diverged=results.diverged.astype(bool))


def _check_not_joined(results: xr.Dataset) -> None:
    """`concat` keeps the attributes of its first part alone, so the others' task is unknown."""
    if len(np.unique(results.seed)) < results.seed.size:
        raise Refusal("these results hold a seed twice, which would count as two runs")
    fields = fixed_fields(results, "learner") | fixed_fields(results, "strategy")
    for axis in swept_axes(results):
        if results[axis].dtype.kind not in "iuf" or isinstance(fields.get(axis), int | float):
            raise Refusal(f"these results were joined along {axis}: pass them as a list instead")


def shown(value: float, digits: int = 4) -> str:
    """A number to a few digits, or in full if it is as short as one that someone typed."""
    typed = f"{value:.7g}"
    return typed if float(typed) == value else f"{value:.{digits}g}"


def _check_episodes(pair: xr.Dataset) -> None:
    episodes, size = pair.episode.values, pair.attrs["bin"]
    if (episodes % size).any() or (np.diff(episodes) != size).any():
        raise Refusal(
            "the selected episodes must be one unbroken range. To average them, "
            "use bin= in the sweep or smooth= in a plot"
        )


def is_whole(pair: xr.Dataset) -> bool:
    """Whether no episode has been cut away."""
    return bin_sizes(pair).sum() == pair.attrs["episodes"]


def axes_of(pair: xr.Dataset) -> list[str]:
    return [str(name) for name in pair.returns.dims if name not in _PER_RUN]


def swept_axes(pair: xr.Dataset) -> list[str]:
    """The axes that have several values."""
    return [axis for axis in axes_of(pair) if pair.sizes[axis] > 1]


def selected(results: Results, selection: Mapping[str, Any]) -> list[xr.Dataset]:
    """The part of `results` with a `learner`, a `strategy` and values of axes, as far as given."""
    if not isinstance(selection, Mapping):
        raise Refusal(f'name a setting as {{"strategy": "vdbe", "sigma": 1}}, not {selection!r}')
    found = pairs(results)
    for name, value in selection.items():
        name = choose(name, {key: None for pair in found for key in columns_of(pair)}, "axis")
        found = [pair for pair in found if name in columns_of(pair)]
        if all(columns_of(pair)[name].dtype.kind in "iuf" for pair in found):
            found = _with_value(found, name, value)
        else:
            labels = [str(columns_of(pair)[name][0]) for pair in found]
            label = choose(str(value), dict.fromkeys(labels), name)
            found = [pair for pair, own in zip(found, labels, strict=True) if own == label]
    return found


def columns_of(pair: xr.Dataset) -> dict[str, np.ndarray]:
    """What names a pair's settings in a table. All but the axes have one value."""
    labels = {kind: pair.attrs[kind] for kind in ("learner", "strategy")}
    # As objects, since NumPy would trim some characters from the end of its own strings.
    fixed = {
        name: np.array([x], object if isinstance(x, str) else None)
        for name, x in (labels | pair.attrs["differences"]).items()
    }
    return fixed | {axis: pair[axis].values for axis in axes_of(pair)}


def _with_value(found: list[xr.Dataset], axis: str, value: Any) -> list[xr.Dataset]:
    """The nearest value counts if it agrees to the four digits that tables and legends print."""
    known = np.unique(np.concatenate([columns_of(pair)[axis] for pair in found]))
    near = known[np.argsort(abs(known - finite_number(axis, value)))]
    if f"{near[0]:.4g}" != f"{float(value):.4g}":
        nearest = ", ".join(shown(x) for x in np.sort(near[:4]))
        raise Refusal(f"no setting has {axis} = {value}: the nearest are {nearest}")
    found = [pair for pair in found if near[0] in columns_of(pair)[axis]]
    return [pair.sel({axis: near[:1]}) if axis in pair.dims else pair for pair in found]


def slabs(pair: xr.Dataset, variable: str) -> Iterator[tuple[chunks.Region, np.ndarray]]:
    """A variable [*axes, seed, ...] in float64, in boxes of runs that cover it in order."""
    runs = [*axes_of(pair), "seed"]
    array = pair[variable].variable
    shape = tuple(pair.sizes[name] for name in runs)
    most = _SLAB_VALUES * int(np.prod(shape)) // max(array.size, 1)
    for region in chunks.regions(shape, chunks.chunk_shape(shape, most)):
        slab = array.isel(dict(zip(runs, region, strict=True))).load()
        yield region, slab.transpose(*runs, ...).values.astype(float)


def bin_sizes(pair: xr.Dataset) -> np.ndarray:
    """The episodes behind each point of a curve."""
    return np.minimum(pair.attrs["bin"], pair.attrs["episodes"] - pair.episode.values)


def window(pair: xr.Dataset, last: int | None) -> np.ndarray:
    """The episodes of each bin that are among the `last`, which is all of the bin or none."""
    sizes = bin_sizes(pair)
    if last is None:
        return sizes
    from_end = sizes[::-1].cumsum()[::-1]
    if whole_number("last", last, most=int(from_end[0])) not in from_end:
        near = from_end[abs(from_end - last).argmin()]
        raise Refusal(f"last = {last} would split a bin of {sizes[0]} episodes: {near} would not")
    return np.where(from_end <= last, sizes, 0)


def default_last(pair: xr.Dataset) -> int:
    """An eighth of the episodes, such as the paper's 50 of 400, rounded up to whole bins."""
    from_end = bin_sizes(pair)[::-1].cumsum()
    return int(from_end[np.searchsorted(from_end, from_end[-1] / 8)])


def scores(pair: xr.Dataset, *lasts: int | None) -> list[np.ndarray]:
    """Each run's mean return [*axes, seed] in each window. It is NaN for a diverged run."""
    weights = [window(pair, last) for last in lasts]
    found = [np.empty([pair.sizes[name] for name in (*axes_of(pair), "seed")]) for _ in lasts]
    for region, returns in slabs(pair, "returns"):
        for score, weight in zip(found, weights, strict=True):
            score[region] = (returns * weight).sum(-1) / weight.sum()
    _check_complete(found[0][~pair.diverged.transpose(*axes_of(pair), "seed").values])
    return found


def _check_complete(returns: np.ndarray) -> None:
    if np.isnan(returns).any():
        raise Refusal(
            "returns are missing from runs that did not diverge: they have been masked, or their "
            "store is damaged, which jaxvdbe.open_store would tell"
        )


def over_seeds(pair: xr.Dataset, variable: str, transform: Any = None) -> tuple[Any, Any, Any]:
    """One setting's count, mean and standard error [...] over the seeds that did not diverge."""
    pair = pair.squeeze(axes_of(pair))
    count = mean = squares = np.zeros(())
    for region, slab in slabs(pair, variable):
        slab = slab[~pair.diverged.variable[region].values]
        if variable == "returns":
            _check_complete(slab)
        slab = transform(slab) if transform else slab
        # Chan's merge of two samples' means and squared deviations.
        centre = slab.sum(0) / max(len(slab), 1)
        gap, share = centre - mean, len(slab) / np.maximum(count + len(slab), 1)
        squares = squares + ((slab - centre) ** 2).sum(0) + gap**2 * count * share
        count, mean = count + len(slab), mean + gap * share
    with np.errstate(divide="ignore", invalid="ignore"):
        error = np.sqrt(squares / (count - 1) / count)
    return count, np.where(count > 0, mean, np.nan), np.where(count > 1, error, np.nan)
