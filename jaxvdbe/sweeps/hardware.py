"""What a process computes on, and the tiles that suit it."""

import math
import platform
from typing import NamedTuple

import jax
import jaxlib

from jaxvdbe.core.results import Backend
from jaxvdbe.engine.arithmetic import cpu_arithmetic
from jaxvdbe.engine.tiles import accelerator_lanes, cpu_lanes, memory_of
from jaxvdbe.sweeps.limits import usable_cores
from jaxvdbe.sweeps.plan import Plan
from jaxvdbe.version import __version__

_VERSIONS = {"jaxvdbe": __version__, "jax": jax.__version__, "jaxlib": jaxlib.__version__}
_CPU_PIECE_BYTES = 2**22
_CPU_PIECE_DEPTH = 32
_CPU_LANE_STEPS = 2**20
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


class Choice(NamedTuple):
    """What a worker would do the runs of one plan with."""

    backend: Backend
    scratch_bytes: int = 0  # for each run


def local_hardware() -> Hardware:
    devices = jax.local_devices()
    first, workers, kind = devices[0], len(devices), devices[0].device_kind
    if first.platform == "cpu":
        workers = max(usable_cores(), workers)
        kind = f"cpu ({platform.machine()}, arithmetic {cpu_arithmetic()})"
    return Hardware(first.platform, kind, workers, memory_of(first), _VERSIONS)


def tile_for(
    plan: Plan, choice: Choice, hardware: Hardware, workers: int, *, streamed: bool
) -> Tile:
    """On a core, a few lanes take runs in turn. On an accelerator, each run has its own lane."""
    if hardware.platform == "cpu" and choice.backend.name == "xla":
        lanes = cpu_lanes(math.ceil(plan.runs / workers), plan.shapes)
        by_memory = _CPU_PIECE_BYTES // (lanes * plan.result_bytes)
        depth = min(_CPU_PIECE_DEPTH, by_memory, _CPU_LANE_STEPS // plan.typical_steps)
        return Tile(lanes, lanes * max(1, depth))
    most = accelerator_lanes(plan.shapes, choice.scratch_bytes, hardware.memory)
    most = max(1, min(most, _STREAMED_BYTES // plan.result_bytes) if streamed else most)
    calls = 1 if plan.runs <= most else workers * math.ceil(plan.runs / (most * workers))
    lanes = math.ceil(plan.runs / calls)
    return Tile(lanes, lanes)
