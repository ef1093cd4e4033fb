"""What a process computes on, and the tiles that suit it."""

import os
from typing import NamedTuple

import jax
import jaxlib

from jaxvdbe.lanes.flat import MAX_ENTRIES
from jaxvdbe.sweeps.plan import Plan
from jaxvdbe.training.queue import cpu_lanes, size_in_bytes
from jaxvdbe.version import __version__

_VERSIONS = {"jaxvdbe": __version__, "jax": jax.__version__, "jaxlib": jaxlib.__version__}
_CPU_PIECE_BYTES = 2**22
_CPU_PIECE_DEPTH = 32
_CPU_LANE_STEPS = 2**20
_ACCELERATOR_LANES = 2**20
_STREAMED_BYTES = 2**28


class Hardware(NamedTuple):
    platform: str
    kind: str
    workers: int  # cores of a CPU, or accelerators
    memory: int  # bytes of one accelerator
    versions: dict[str, str]

    @property
    def provenance(self) -> dict[str, str]:
        """What must agree for results to agree bit for bit."""
        return self.versions | {"device": self.kind}


class Tile(NamedTuple):
    """The shape of one compiled program."""

    lanes: int
    capacity: int  # the most runs of one call


def local_hardware() -> Hardware:
    devices = jax.local_devices()
    first = devices[0]
    if first.platform == "cpu":
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return Hardware("cpu", first.device_kind, max(cores or 1, len(devices)), 0, _VERSIONS)
    memory = (first.memory_stats() or {}).get("bytes_limit", 2**32)
    return Hardware(first.platform, first.device_kind, len(devices), memory, _VERSIONS)


def tile_for(plan: Plan, hardware: Hardware, workers: int, *, streamed: bool) -> Tile:
    """On a core, a few lanes take runs in turn. On an accelerator, each run has its own lane."""
    if hardware.platform == "cpu":
        lanes = cpu_lanes(-(-plan.runs // workers), plan.shapes)
        by_memory = _CPU_PIECE_BYTES // (lanes * plan.result_bytes)
        depth = min(_CPU_PIECE_DEPTH, by_memory, _CPU_LANE_STEPS // plan.typical_steps)
        return Tile(lanes, lanes * max(1, depth))
    largest = max(leaf.size for leaf in jax.tree.leaves(plan.shapes))
    # XLA needs room for temporaries beside the carry and the results.
    by_memory = hardware.memory // (4 * size_in_bytes(plan.shapes))
    most = min(_ACCELERATOR_LANES, by_memory, MAX_ENTRIES // largest)
    most = max(1, min(most, _STREAMED_BYTES // plan.result_bytes) if streamed else most)
    calls = 1 if plan.runs <= most else workers * -(-plan.runs // (most * workers))
    lanes = -(-plan.runs // calls)
    return Tile(lanes, lanes)
