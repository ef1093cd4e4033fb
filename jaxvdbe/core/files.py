"""The paths that users give, and the text in their files."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

from jaxvdbe.core.errors import Refusal

MAX_TEXT = 2**24

AnyPath = str | os.PathLike[str]

# One slash counts too, since `Path("s3://x")` is "s3:/x". One letter would be a drive of Windows.
_URL = re.compile(r"(?:\w+::)*([A-Za-z][\w+.-]+):/")


def local_path(path: AnyPath) -> Path:
    """The absolute path for a path, one that starts with ~, or a file:// URL."""
    text = os.fspath(path)
    if url := _URL.match(text):
        from urllib.request import url2pathname

        parts = urlsplit(text, allow_fragments=False)
        if url[1] != parts.scheme or url[1] != "file" or parts.netloc not in ("", "localhost"):
            raise Refusal(
                f"{text} is a URL, and only this machine's files can be used: "
                "give a local path, and copy the files by other means"
            )
        text = url2pathname(parts.path + "?" * bool(parts.query) + parts.query)
    return Path(text).expanduser().resolve()


def read_text(path: Path, most: int = MAX_TEXT) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            content = file.read(most + 1)
    except UnicodeDecodeError:
        raise Refusal("it is not UTF-8 text: save it with that encoding") from None
    if len(content) > most:
        raise Refusal(f"it is past the limit of {most:,} characters")
    return content
