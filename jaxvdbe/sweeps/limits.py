"""The cores and the memory that this process may use, also in a container or a cluster's job."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_GROUPS, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min([cores or 1, *_core_quotas(_GROUPS)]))


def free_memory() -> int:
    """In bytes. Cached files count as free, since the kernel gives them up when it must."""
    free = [psutil.virtual_memory().available]
    for group, limit in _memory_limits(_GROUPS).items():
        used = _words(group / "memory.current") + _words(group / "memory.usage_in_bytes") + ["0"]
        words = _words(group / "memory.stat")
        counts = dict(zip(words[::2], map(int, words[1::2]), strict=True))
        cached = counts.get("inactive_file", 0) + counts.get("active_file", 0)
        free.append(limit - int(used[0]) + cached)
    return max(0, min(free))


@functools.cache
def _core_quotas(root: Path) -> list[int]:
    quotas = []
    for group in _control_groups(root, "cpu"):
        old_names = _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        quota, period, *_ = _words(group / "cpu.max") + old_names + ["max", "max"]
        if quota.isdigit() and period.isdigit():
            quotas.append(math.ceil(int(quota) / int(period)))
    return quotas


@functools.cache
def _memory_limits(root: Path) -> dict[Path, int]:
    limits = {}
    for group in _control_groups(root, "memory"):
        limit = _words(group / "memory.max") + _words(group / "memory.limit_in_bytes")
        if limit and limit[0].isdigit() and int(limit[0]) < psutil.virtual_memory().total:
            limits[group] = int(limit[0])
    return limits


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """Linux's folders for this process and for each group around it, in versions 1 and 2."""
    for line in _words(_OWN_GROUPS):
        _, _, rest = line.partition(":")
        controllers, _, path = rest.partition(":")
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (root / controllers / folder for folder in (own, *own.parents))


def _words(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:
        return []
