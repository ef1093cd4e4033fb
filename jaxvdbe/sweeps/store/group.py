"""One plan's results in a Zarr group, written chunk by chunk."""

import bisect
from pathlib import Path
from typing import Any, cast

import numpy as np
import zarr
from numcodecs import Blosc
from zarr.storage import LocalStore

from jaxvdbe.sweeps import chunks, describe
from jaxvdbe.sweeps.hardware import Choice
from jaxvdbe.sweeps.plan import Plan

_CHUNK_BYTES = 2**22
_CHUNK_STEPS = 2**27
_CONFIG: Any = {"write_empty_chunks": True}
_COMMIT = "steps"
"""Written last. Every run has a step, so a chunk is finished when its steps are not 0."""


class GroupSink:
    streamed = True

    def __init__(
        self, folder: Path, plan: Plan, choice: Choice, provenance: dict[str, str]
    ) -> None:
        self.plan, self.choice = plan, choice
        # Opened as a root of its own, so that Zarr does not mark the whole store as readable.
        if (folder / _COMMIT / ".zarray").exists() and (folder / ".zattrs").exists():
            group = zarr.open_group(LocalStore(folder), mode="r+", zarr_format=2)
            self.arrays: dict[str, Any] = {
                name: cast(zarr.Array, group[name]).with_config(_CONFIG) for name in plan.variables
            }
            steps = self.arrays[_COMMIT]
            every = chunks.regions(plan.shape, steps.chunks)
            self.regions = [region for region in every if not steps[region].all()]
        else:
            self.arrays = _create(
                folder, plan, describe.attributes(plan, provenance, choice.backend)
            )
            self.regions = list(chunks.regions(plan.shape, self.arrays[_COMMIT].chunks))
        self.ranges = [chunks.runs_of(region, plan.shape) for region in self.regions]
        self.parts: dict[int, dict[int, dict[str, np.ndarray]]] = {}

    def missing(self) -> list[range]:
        merged: list[range] = []
        for runs in self.ranges:
            start = merged.pop().start if merged and merged[-1].stop == runs.start else runs.start
            merged.append(range(start, runs.stop))
        return merged

    def put(self, start: int, results: dict[str, np.ndarray]) -> None:
        while len(results[_COMMIT]):
            chunk = bisect.bisect(self.ranges, start, key=lambda runs: runs.start) - 1
            count, parts = self.ranges[chunk].stop - start, self.parts.setdefault(chunk, {})
            parts[start] = {name: result[:count] for name, result in results.items()}
            if sum(len(part[_COMMIT]) for part in parts.values()) == len(self.ranges[chunk]):
                self._write(self.regions[chunk], [part for _, part in sorted(parts.items())])
                del self.parts[chunk]
            start, results = start + count, {name: x[count:] for name, x in results.items()}

    def _write(self, region: chunks.Region, parts: list[dict[str, np.ndarray]]) -> None:
        for name in sorted(self.arrays, key=lambda name: name == _COMMIT):
            whole = np.concatenate([part[name] for part in parts])
            self.arrays[name][region] = whole.reshape(chunks.extent(region) + whole.shape[1:])


def _create(folder: Path, plan: Plan, attributes: dict[str, Any]) -> dict[str, Any]:
    group = zarr.create_group(
        LocalStore(folder), zarr_format=2, overwrite=True, attributes=attributes
    )

    def array(name: str, dimensions: Any, shape: Any, chunk: Any, dtype: np.dtype) -> Any:
        return group.create_array(
            name,
            shape=shape,
            chunks=chunk,
            dtype=dtype,
            fill_value=np.nan if dtype.kind == "f" else None,
            compressors=Blosc("lz4", 5, Blosc.SHUFFLE),
            attributes={"_ARRAY_DIMENSIONS": list(dimensions)},
            config=_CONFIG,
        )

    for name, values in describe.coordinates(plan).items():
        array(name, [name], values.shape, values.shape, values.dtype)[:] = values
    by_time = max(16, _CHUNK_STEPS // plan.typical_steps)
    chunk = chunks.chunk_shape(plan.shape, min(_CHUNK_BYTES // plan.result_bytes, by_time))
    return {
        name: array(name, plan.dimensions(name), plan.shape + x.shape, chunk + x.shape, x.dtype)
        for name, x in sorted(plan.variables.items(), key=lambda item: item[0] == _COMMIT)
    }
