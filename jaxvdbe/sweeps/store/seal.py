"""The seal of a finished store: its consolidated metadata, with a ledger of all its other files.

A chunk's own checksum cannot tell that it is missing, or that it comes from another store. The
ledger can, and a reader who keeps it sees only the store that they opened.
"""

import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from jaxvdbe.sweeps import chunks
from jaxvdbe.sweeps.store.arrays import StoredArray
from jaxvdbe.sweeps.store.disk import read_file

SEAL = ".zmetadata"

Ledger = dict[str, int | None]
"""The CRC-32 of each file by its name, or None for one that is known to be damaged."""


def crc(content: bytes | None) -> int:
    """-1 for a file that is missing, which is in no ledger."""
    return -1 if content is None else zlib.crc32(content)


def as_json(value: Any) -> bytes:
    return json.dumps(value, indent=2).encode()


def parsed(content: bytes | None) -> dict[str, Any]:
    """The object in a JSON file, or an empty one if the file holds none."""
    try:
        value = json.loads(content or b"")
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def with_checksum(document: dict[str, Any]) -> dict[str, Any]:
    rest = {key: value for key, value in document.items() if key != "checksum"}
    return rest | {"checksum": crc(json.dumps(rest, sort_keys=True).encode())}


class Seal(NamedTuple):
    metadata: dict[str, Any]  # the content of each of Zarr's small files, by its name
    ledger: Ledger

    def content(self) -> bytes:
        document = {"zarr_consolidated_format": 1, "metadata": self.metadata}
        return as_json(with_checksum(document | {"ledger": dict(sorted(self.ledger.items()))}))

    def damaged(self, folder: Path, names: Iterable[str]) -> list[str]:
        """Those of the files that are not as they were sealed."""
        return [name for name in names if crc(read_file(folder / name)) != self.ledger[name]]


def read_seal(folder: Path) -> Seal | None:
    """None if the store has no seal, or a damaged one."""
    document = parsed(read_file(folder / SEAL))
    if document == with_checksum(document):
        return Seal(document["metadata"], document["ledger"])
    try:
        metadata = document["metadata"]
        if "ledger" not in document and metadata[".zattrs"]["jaxvdbe_format"] == 1:
            return Seal(metadata, _ledger_for_format_1(folder, metadata))
    except (KeyError, TypeError):
        pass
    return None


def _ledger_for_format_1(folder: Path, metadata: dict[str, Any]) -> Ledger:
    """Format 1 has none, so one is made from the files that are there and can be read."""
    ledger: Ledger = {}
    for name, zarray in metadata.items():
        if name in (".zattrs", ".zgroup") or name.endswith("/.zarray"):
            content = read_file(folder / name)
            ledger[name] = crc(content) if parsed(content) else None
        if name.endswith("/.zarray"):
            array = StoredArray.described_by(name.removesuffix("/.zarray"), zarray)
            for region in chunks.regions(array.shape, array.chunk):
                file = array.file_at(chunks.corner(region))
                content = read_file(folder / file)
                ledger[file] = crc(content) if array.is_sound(content) else None
    return ledger
