"""An array as the files of Zarr's format 2: its metadata, and its chunks with their checksums."""

import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numcodecs import CRC32C, Blosc

_PACKING, _CHECKSUM = Blosc("lz4", 5, Blosc.SHUFFLE), CRC32C()
_CHECKSUM_BYTES = 4
_LENGTHS = struct.Struct("<4xI4xI")
"""The header of a packed chunk, which gives its length unpacked and packed."""


class StoredArray(NamedTuple):
    path: str  # of its folder within the store
    shape: tuple[int, ...]
    chunk: tuple[int, ...]
    dtype: np.dtype
    has_checksums: bool  # as from format 2 on

    @classmethod
    def described_by(cls, path: str, zarray: dict[str, Any]) -> "StoredArray":
        shape, chunk = tuple(zarray["shape"]), tuple(zarray["chunks"])
        return cls(path, shape, chunk, np.dtype(zarray["dtype"]), bool(zarray["filters"]))

    def metadata(self, dimensions: Sequence[str]) -> dict[str, Any]:
        """By the name of each file."""
        # Zarr applies the filters first. So the checksum is of the packed bytes, and is tested
        # before anything unpacks them.
        codecs = [_PACKING, _CHECKSUM] if self.has_checksums else [_PACKING]
        *filters, last = (codec.get_config() for codec in codecs)
        zarray = {
            "zarr_format": 2,
            "shape": self.shape,
            "chunks": self.chunk,
            "dtype": self.dtype.str,
            "fill_value": "NaN" if self.dtype.kind == "f" else None,
            "order": "C",
            "filters": filters or None,
            "compressor": last,
        }
        zattrs = {"_ARRAY_DIMENSIONS": list(dimensions)}
        return {f"{self.path}/.zarray": zarray, f"{self.path}/.zattrs": zattrs}

    def file_at(self, corner: Sequence[int]) -> str:
        """The name of the chunk that starts there. Axes that are left out start at 0."""
        corner = [*corner, *[0] * (len(self.shape) - len(corner))]
        numbers = (start // side for start, side in zip(corner, self.chunk, strict=True))
        return f"{self.path}/{'.'.join(map(str, numbers))}"

    def encode(self, values: np.ndarray) -> bytes:
        """One chunk. At the array's edge, it is filled up with zeros."""
        if values.shape != self.chunk:
            values = np.pad(values, [(0, n) for n in np.subtract(self.chunk, values.shape)])
        packed = _PACKING.encode(np.ascontiguousarray(values, self.dtype))
        return bytes(_CHECKSUM.encode(packed)) if self.has_checksums else packed

    def is_sound(self, content: bytes | None) -> bool:
        """Whether a chunk's file is whole. Without a checksum, a changed bit may pass."""
        if content is None or len(content) < _LENGTHS.size:
            return False
        packed = len(content) - (_CHECKSUM_BYTES if self.has_checksums else 0)
        if _LENGTHS.unpack_from(content) != (math.prod(self.chunk) * self.dtype.itemsize, packed):
            return False
        try:
            (_CHECKSUM if self.has_checksums else _PACKING).decode(content)
        except RuntimeError:
            return False
        return True
