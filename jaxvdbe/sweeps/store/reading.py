"""Opening a store, so that every file is checked as it is read."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import xarray as xr
from zarr.buffer import cpu
from zarr.storage import MemoryStore

from jaxvdbe.core.errors import Refusal
from jaxvdbe.core.files import AnyPath, local_path
from jaxvdbe.sweeps.store.disk import read_file
from jaxvdbe.sweeps.store.manifest import read_manifest
from jaxvdbe.sweeps.store.seal import SEAL, Seal, as_json, crc, read_seal


def open_store(path: AnyPath) -> xr.DataTree:
    """The results in a finished store, read as they are used. It runs no code of the sweep's.

    They are those of the store as it is now. Reading a part that has since been deleted, replaced
    or damaged raises a ValueError.
    """
    folder = local_path(path)
    if not folder.exists():
        raise Refusal(f"there is no store at {folder}")
    if read_manifest(folder) is None or not (folder / SEAL).exists():
        raise Refusal(f"{folder} is unfinished: run the same sweep again to complete it")
    if (seal := read_seal(folder)) is None:
        raise _damage(folder, SEAL)
    # A chunk's bytes are checked when it is used. That it is there at all is cheap to see now.
    lost = [name for name, x in seal.ledger.items() if x is None or not (folder / name).is_file()]
    if faulty := lost + seal.damaged(folder, seal.ledger.keys() & seal.metadata.keys()):
        raise _damage(folder, faulty[0])
    return opened(folder, seal)


def opened(folder: Path, seal: Seal) -> xr.DataTree:
    checked: Any = _CheckedFiles(folder, seal)
    files: Any = MemoryStore(checked, read_only=True)
    tree = xr.open_datatree(files, engine="zarr", chunks=None, cache=False, zarr_format=2)
    for node in tree.subtree:
        for variable in node.variables.values():
            variable.encoding = {}  # Or else `to_zarr` would try this store's codecs and chunks.
    return tree


class _CheckedFiles(Mapping[str, Any]):
    """What Zarr reads from. Zarr itself would take a missing chunk for one full of NaN or 0."""

    def __init__(self, folder: Path, seal: Seal) -> None:
        self.folder, self.ledger = folder, seal.ledger
        self.metadata = {name: as_json(value) for name, value in seal.metadata.items()}
        self.metadata[SEAL] = as_json({"zarr_consolidated_format": 1, "metadata": seal.metadata})

    def __getitem__(self, name: str) -> Any:
        if name in self.metadata:
            return cpu.Buffer.from_bytes(self.metadata[name])
        wanted, content = self.ledger[name], read_file(self.folder / name)
        if content is None or crc(content) != wanted:
            raise _damage(self.folder, name)
        return cpu.Buffer.from_bytes(content)

    def __contains__(self, name: object) -> bool:
        return name in self.metadata or name in self.ledger

    def __iter__(self) -> Iterator[str]:
        return iter(self.metadata | self.ledger)

    def __len__(self) -> int:
        return len(self.metadata | self.ledger)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _CheckedFiles) and vars(self) == vars(other)


def _damage(folder: Path, name: str) -> Refusal:
    return Refusal(
        f"the store {folder} is damaged, or has been deleted or replaced since it was opened: "
        f"{name} is missing or has changed. The same sweep again redoes just what was lost"
    )
