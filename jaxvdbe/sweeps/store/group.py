"""One plan's results in a store, written chunk by chunk."""

import bisect
from pathlib import Path
from typing import Any

import numpy as np

from jaxvdbe.sweeps import chunks, describe
from jaxvdbe.sweeps.hardware import Choice
from jaxvdbe.sweeps.plan import Plan
from jaxvdbe.sweeps.store import disk
from jaxvdbe.sweeps.store.arrays import StoredArray
from jaxvdbe.sweeps.store.seal import Ledger, Seal, crc

_CHUNK_BYTES = 2**22
_CHUNK_STEPS = 2**27


def chunk_for(plan: Plan) -> tuple[int, ...]:
    """The box of runs that one chunk holds: few enough to lose little time by an interruption."""
    by_time = max(16, _CHUNK_STEPS // plan.typical_steps)
    return chunks.chunk_shape(plan.shape, min(_CHUNK_BYTES // plan.result_bytes, by_time))


class GroupSink:
    streamed = True
    choice: Choice  # given once it is known that runs are missing

    def __init__(self, root: Path, plan: Plan, chunk: tuple[int, ...], checksums: bool) -> None:
        self.root, self.plan, self.checksums = root, plan, checksums
        self.arrays = {
            name: self._array(name, plan.shape + x.shape, chunk + x.shape, x.dtype)
            for name, x in plan.variables.items()
        }
        self.regions = list(chunks.regions(plan.shape, chunk))  # those that are still to do
        self.ledger: Ledger = {}
        self.parts: dict[int, dict[int, dict[str, np.ndarray]]] = {}

    def _array(self, name: str, shape: Any, chunk: Any, dtype: np.dtype) -> StoredArray:
        return StoredArray(f"{self.plan.group}/{name}", shape, chunk, dtype, self.checksums)

    def keep_sound_chunks(self, seal: Seal | None) -> None:
        """Read what an earlier writer left. Runs are done if all their files are whole."""
        self.regions = [region for region in self.regions if not self._is_done(region, seal)]

    def _is_done(self, region: chunks.Region, seal: Seal | None) -> bool:
        for array in self.arrays.values():
            name = array.file_at(chunks.corner(region))
            content = disk.read_file(self.root / name)
            self.ledger[name] = crc(content)
            if not (self.ledger[name] == seal.ledger[name] if seal else array.is_sound(content)):
                return False
        return True

    def missing(self) -> list[range]:
        merged: list[range] = []
        for runs in map(self._runs, self.regions):
            start = merged.pop().start if merged and merged[-1].stop == runs.start else runs.start
            merged.append(range(start, runs.stop))
        return merged

    def _runs(self, region: chunks.Region) -> range:
        return chunks.runs_of(region, self.plan.shape)

    def put(self, start: int, results: dict[str, np.ndarray]) -> None:
        while len(results["steps"]):
            chunk = bisect.bisect(self.regions, start, key=lambda x: self._runs(x).start) - 1
            runs, parts = self._runs(self.regions[chunk]), self.parts.setdefault(chunk, {})
            count = runs.stop - start
            parts[start] = {name: result[:count] for name, result in results.items()}
            if sum(len(part["steps"]) for part in parts.values()) == len(runs):
                self._write(self.regions[chunk], [part for _, part in sorted(parts.items())])
                del self.parts[chunk]
            start, results = start + count, {name: x[count:] for name, x in results.items()}

    def _write(self, region: chunks.Region, parts: list[dict[str, np.ndarray]]) -> None:
        files = {}
        for name, array in self.arrays.items():
            whole = np.concatenate([part[name] for part in parts])
            box = whole.reshape(chunks.extent(region) + whole.shape[1:])
            files[array.file_at(chunks.corner(region))] = array.encode(box)
        disk.write_files(self.root, files)
        self.ledger |= {name: crc(content) for name, content in files.items()}

    def labels(self, attributes: dict[str, Any]) -> tuple[dict[str, Any], dict[str, bytes]]:
        """All but the runs: the metadata, and the chunks of the coordinates, by file name."""
        metadata, files = {f"{self.plan.group}/.zattrs": attributes}, {}
        for name, array in self.arrays.items():
            metadata |= array.metadata(self.plan.dimensions(name))
        for name, values in describe.coordinates(self.plan).items():
            array = self._array(name, values.shape, values.shape, values.dtype)
            metadata |= array.metadata([name])
            files[array.file_at([0])] = array.encode(values)
        return metadata, files
