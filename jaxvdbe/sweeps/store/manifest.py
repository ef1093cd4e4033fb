"""A store's manifest, which says what sweep it holds. It is the root's attributes."""

from pathlib import Path
from typing import Any

from jaxvdbe.core.errors import Refusal
from jaxvdbe.core.results import Backend
from jaxvdbe.sweeps.store import disk
from jaxvdbe.sweeps.store.seal import SEAL, parsed, with_checksum

FORMAT = 2
MANIFEST, SPARE = ".zattrs", ".begun"
"""The spare is a copy that lasts until the seal holds one."""

Manifest = dict[str, Any]

_WHERE_NONE_IS_NAMED = {"name": "xla", "reason": "the store was begun on it"}
_OF_FILE_BROWSERS = {".DS_Store", "Thumbs.db", "desktop.ini", ".directory"}
_BEFORE_A_MANIFEST = {disk.LOCK, disk.SOFT_LOCK, MANIFEST + disk.DRAFT, SPARE + disk.DRAFT}


def read_manifest(folder: Path) -> Manifest | None:
    """Its first sound copy, or None if the folder is still empty. Anything else is refused."""
    if _is_empty(folder):
        return None
    copies = [parsed(disk.read_file(folder / name)) for name in (MANIFEST, SPARE)]
    if not _is_sound(copies[0]):
        copies.append(parsed(disk.read_file(folder / SEAL)).get("metadata", {}).get(MANIFEST, {}))
    manifest = next(filter(_is_sound, copies), copies[0])
    version = manifest.get("jaxvdbe_format")
    if isinstance(version, int) and version > FORMAT:
        raise Refusal(f"{folder} has format {version}, which needs a later jaxvdbe")
    if not _is_sound(manifest):
        raise Refusal(
            f"{folder} exists and is not a jaxvdbe store, or has lost every copy of its {MANIFEST}"
        )
    return manifest


def _is_empty(folder: Path) -> bool:
    if not folder.is_dir():
        return not folder.exists()
    names = {path.name for path in folder.iterdir() if not path.name.startswith("._")}
    return names <= _OF_FILE_BROWSERS | _BEFORE_A_MANIFEST


def _is_sound(manifest: Manifest) -> bool:
    if "checksum" in manifest:
        return "jaxvdbe_format" in manifest and manifest == with_checksum(manifest)
    parts = {"provenance", "sweeps", "code"}
    return manifest.get("jaxvdbe_format") == 1 and parts <= manifest.keys()


def backend_of(manifest: Manifest) -> Backend:
    return Backend(**manifest.get("backend", _WHERE_NONE_IS_NAMED))


def check_same_sweep(folder: Path, found: Manifest, wanted: Manifest) -> None:
    if change := _first_change(found["sweeps"], wanted["sweeps"]):
        raise Refusal(f"{folder} holds a different sweep ({change}): choose another path")
    if found["code"] != wanted["code"]:
        raise Refusal(
            f"{folder} holds a different sweep (your class or function has changed, or the "
            "jaxvdbe or JAX that traces it): choose another path"
        )


def check_same_machine(folder: Path, found: Manifest, provenance: dict[str, str]) -> None:
    if found["jaxvdbe_format"] == 1 and provenance["device"].startswith("cpu "):
        provenance = provenance | {"device": "cpu"}  # It does not say which kind.
    if change := _first_change(found["provenance"], provenance):
        raise Refusal(
            f"{folder} has runs that are missing or damaged. It was begun elsewhere ({change}), "
            "and going on would mix results: finish it there, or choose another path"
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
