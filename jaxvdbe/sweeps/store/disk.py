"""Writing files so that neither a kill nor a power cut leaves half of one, and locking a folder."""

import concurrent.futures
import contextlib
import errno
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import filelock

from jaxvdbe.core.errors import Refusal

DRAFT = ".partial"
LOCK, SOFT_LOCK = ".lock", ".soft-lock"
_NOT_SUPPORTED = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL
_SYNCS_AT_ONCE = 8


def read_file(path: Path) -> bytes | None:
    """None if it is not there."""
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None


def write_files(root: Path, files: Mapping[str, bytes]) -> None:
    """Each file is first a draft, and gets its name once it is on the disk. So are the names."""
    folders = {root / folder for name in files for folder in Path(name).parents}
    for folder in sorted(folders):
        folder.mkdir(exist_ok=True)

    def write_draft(name: str) -> None:
        with (root / (name + DRAFT)).open("wb") as file:
            file.write(files[name])
            file.flush()
            os.fsync(file.fileno())

    # A file system can serve several syncs with one wait for the disk.
    with concurrent.futures.ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:
        list(pool.map(write_draft, files))
    for name in files:
        (root / (name + DRAFT)).replace(root / name)
    for folder in folders:
        _sync_folder(folder)


def make_folder(folder: Path) -> None:
    new = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for path in new:
        _sync_folder(path.parent)


def remove_drafts(root: Path) -> None:
    for path in root.rglob(f"*{DRAFT}"):
        if path.is_file():  # A folder can have such a name from a label.
            path.unlink()


def _sync_folder(folder: Path) -> None:
    if os.name == "nt":  # Windows cannot open a folder.
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _NOT_SUPPORTED:
            raise
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder against other writers, or refuse at once."""
    # The system's lock ends with its process. Where there is none, a file's presence is the lock.
    soft = filelock.SoftFileLock(folder / SOFT_LOCK)
    lock = filelock.FileLock(folder / LOCK) if _has_system_locks(folder) else soft
    try:
        held = lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise Refusal(
            f"{folder} is being written by another process. If none is running any more, as "
            f"after a job was killed on a cluster, delete {error.lock_file}"
        ) from None
    with held:
        yield
    with contextlib.suppress(OSError):  # Only tidiness.
        (folder / LOCK).unlink()


def _has_system_locks(folder: Path) -> bool:
    """Some file systems of clusters have none."""
    if os.name == "nt":
        return True
    import fcntl

    with (folder / LOCK).open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno not in _NOT_SUPPORTED
    return True
