"""How the command line sets up its own process, and how it ends."""

import contextlib
import errno
import gc
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs

from jaxvdbe.core.errors import Refusal, WorkersLost
from jaxvdbe.core.files import local_path

REFUSED, FAILED, INTERRUPTED = 2, 1, 130
_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_CACHE_BYTES = 2**29


@contextlib.contextmanager
def plain_messages() -> Iterator[None]:
    """Turn refusals, warnings and Ctrl-C into one line each. A bug keeps its traceback."""
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    warnings.showwarning = lambda message, *_, **__: _say(f"Warning: {message}")
    gc.set_threshold(100_000)  # Importing and tracing make many objects, and little garbage.
    signal.signal(signal.SIGINT, _interrupt)
    try:
        yield
    except Refusal as error:
        if error.__cause__:  # It was met as a bug in the user's code.
            raise
        _end(REFUSED, f"Error: {error}")
    except WorkersLost as error:
        _end(FAILED, f"Error: {error}")
    except OSError as error:
        if error.errno in _NO_ROOM:
            _end(FAILED, f"Error: {error.strerror}. Make room, and run the same command to go on")
        if error.filename is None:
            raise
        _end(REFUSED, f"Error: {error.filename}: {error.strerror}")


def _interrupt(*_: Any) -> None:
    """A store is safe to leave at any moment, so nothing waits for the workers."""
    cursor = "\x1b[?25h\n" if os.isatty(2) else ""
    os.write(2, f"{cursor}Interrupted. A store goes on with the same command.\n".encode())
    os._exit(INTERRUPTED)


def _say(message: str) -> None:
    print(message, file=sys.stderr)


def _end(status: int, message: str) -> None:
    _say(message)
    sys.exit(status)


def writable_folder(path: Path) -> Path:
    """Refuse before the work, and without making the folder."""
    folder = local_path(path)
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir():
        raise Refusal(f"cannot write to {folder}: {nearest} is a file, not a folder")
    if not os.access(nearest, os.W_OK):
        raise Refusal(f"cannot write to {folder}: no permission for {nearest}")
    return folder


def cache_programs() -> None:
    """Keep compiled programs between commands, in JAX's cache folder or else the user's."""
    import jax

    if not jax.config.jax_compilation_cache_dir:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("jaxvdbe"))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # A cache that cannot be used only costs time.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
