"""The labels of learners and strategies, and the folders that are named after them."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from jaxvdbe.core.component import snake_name
from jaxvdbe.core.errors import Refusal

_RESERVED = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d) *(?=\.|$)|zarr\.json$")
"""The names of devices on Windows, and the one that Zarr would take for its own file."""


def labelled(kind: str, entries: Any) -> dict[str, Any]:
    """One entry, a list of them, or a mapping from labels to them, as such a mapping."""
    if isinstance(entries, Mapping):
        pairs = list(entries.items())
    else:
        listed = entries if isinstance(entries, list | tuple) else [entries]
        pairs = [(snake_name(type(entry)), entry) for entry in listed]
    check_labels(kind, [label for label, _ in pairs])
    return dict(pairs)


def check_labels(kind: str, labels: list[str]) -> None:
    if not labels:
        raise Refusal(f"give at least one {kind}")
    seen: dict[str, str] = {}
    for label in labels:
        if not isinstance(label, str) or not label.strip():
            raise Refusal(f"the label of a {kind} must be text, got {label!r}")
        if (folder := unicodedata.normalize("NFC", folder_name(label)).casefold()) in seen:
            raise Refusal(
                f"{kind} {label!r} cannot be told from {seen[folder]!r}: give each its own label"
            )
        seen[folder] = label


def folder_name(label: str) -> str:
    """The label, less what a file system or Zarr would misread."""
    name = re.sub(r'[\x00-\x1f/\\:*?"<>|]|^[. ]|[. ]$', "_", label[:60])
    reserved = _RESERVED.match(name)
    return f"{reserved[0]}_{name[reserved.end() :]}" if reserved else name
