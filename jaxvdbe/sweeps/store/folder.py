"""A store: one Zarr folder with a group for each learner and strategy.

Its manifest is written first, as the root's attributes. The root becomes a Zarr group only when
all results are in, so nothing opens an unfinished store by mistake.
"""

import contextlib
import json
import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import filelock
import xarray as xr
import zarr
from zarr.storage import LocalStore

from jaxvdbe.core.results import Backend
from jaxvdbe.sweeps import describe
from jaxvdbe.sweeps.plan import Plan

FORMAT = 1
_MANIFEST, _FINISHED, _LOCK, _PARTIAL = ".zattrs", ".zmetadata", ".lock", "*.partial"
_WHERE_NONE_IS_NAMED = {"name": "xla", "reason": "the store was begun on it"}


def open_store(path: str | os.PathLike[str]) -> xr.DataTree:
    """The results in a finished store, read as they are used. It runs no code of the sweep's."""
    folder = Path(path)
    if not folder.exists():
        raise ValueError(f"there is no store at {folder}")
    if _read_manifest(folder) is None or not is_finished(folder):
        raise ValueError(f"{folder} is unfinished: run the same sweep again to complete it")
    files: Any = LocalStore(folder, read_only=True)  # A path would be read as a URL, cut at # or ?.
    return xr.open_datatree(files, engine="zarr", chunks=None, cache=False, zarr_format=2)


def is_finished(folder: Path) -> bool:
    return (folder / _FINISHED).exists()


def manifest_for(plans: list[Plan], provenance: dict[str, str]) -> dict[str, Any]:
    """All of it but the back end."""
    return {
        "jaxvdbe_format": FORMAT,
        "provenance": provenance,
        "sweeps": {plan.group: describe.settings(plan) for plan in plans},
        "code": {plan.group: describe.users_code(plan) for plan in plans},
    }


def begun_on(folder: Path, manifest: dict[str, Any]) -> Backend | None:
    """The back end of the store that the manifest describes, or None if it is not begun.

    A folder that holds anything else is refused untouched.
    """
    if (found := _read_manifest(folder)) is None:
        return None
    _check_same(folder, found, manifest)
    return Backend(**found.get("backend", _WHERE_NONE_IS_NAMED))


@contextlib.contextmanager
def writing(folder: Path, manifest: dict[str, Any], backend: Backend) -> Iterator[None]:
    """Hold the store, to write runs of one back end. Leaving without an error finishes it."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise ValueError(f"{folder} is being written by another process") from None
    with lock:
        if begun_on(folder, manifest) not in (None, backend):  # Another writer has come and gone.
            raise ValueError(f"{folder} was begun by another process meanwhile: run this again")
        for leftover in folder.rglob(_PARTIAL):
            leftover.unlink()
        if not (folder / _MANIFEST).exists():
            draft = folder / f"{_MANIFEST}.partial"
            draft.write_text(json.dumps(manifest | {"backend": asdict(backend)}, indent=2))
            draft.replace(folder / _MANIFEST)
        yield
        _finish(folder, manifest["sweeps"])
    with contextlib.suppress(OSError):  # Only tidiness: no one locks a finished store.
        (folder / _LOCK).unlink()


def _finish(folder: Path, groups: Iterable[str]) -> None:
    for learner in {(folder / group).parent for group in groups}:
        zarr.open_group(LocalStore(learner), mode="a", zarr_format=2)
    (folder / ".zgroup").write_text(json.dumps({"zarr_format": 2}))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", f"Object at {_LOCK} is not recognized")
        zarr.consolidate_metadata(LocalStore(folder), zarr_format=2)


def _read_manifest(folder: Path) -> dict[str, Any] | None:
    """None for a folder with nothing in it yet. Raises a ValueError if it is no store of ours."""
    if not folder.exists():
        return None
    if folder.is_dir() and {x.name for x in folder.iterdir()} <= {_LOCK, f"{_MANIFEST}.partial"}:
        return None
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        version = manifest["jaxvdbe_format"]
    except (FileNotFoundError, NotADirectoryError, KeyError, TypeError, ValueError):
        raise ValueError(f"{folder} exists and is not a jaxvdbe store") from None
    if version != FORMAT:
        raise ValueError(f"{folder} has format {version}, which needs a later jaxvdbe")
    return manifest


def _check_same(folder: Path, found: dict[str, Any], wanted: dict[str, Any]) -> None:
    if change := _first_change(found["sweeps"], wanted["sweeps"]):
        raise ValueError(f"{folder} holds a different sweep ({change}): choose another path")
    if found["code"] != wanted["code"]:
        raise ValueError(
            f"{folder} holds a different sweep (your class or function has changed, or the "
            "jaxvdbe or JAX that traces it): choose another path"
        )
    change = _first_change(found["provenance"], wanted["provenance"])
    if change and not is_finished(folder):
        raise ValueError(
            f"{folder} was begun elsewhere ({change}), and going on would mix results: "
            "finish it there, or choose another path"
        )


def _first_change(found: Any, wanted: Any, where: str = "") -> str | None:
    if found == wanted:
        return None
    if not (isinstance(found, dict) and isinstance(wanted, dict)):
        return f"{where.strip()} is {str(found)[:80]} there and {str(wanted)[:80]} here"
    if unshared := found.keys() ^ wanted.keys():
        return f"only one has{where} {min(unshared)}"
    changes = (_first_change(found[name], wanted[name], f"{where} {name}") for name in found)
    return next(filter(None, changes), None)
