"""Compiling a kernel's text for an NVIDIA GPU and launching it, through `cuda-core`."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxvdbe.engine.cuda.kernel import THREADS

Launch = Callable[[Any, Sequence[int], Sequence[Any]], None]
"""It takes XLA's context, the kernel's numbers with `lanes` first, and XLA's buffers."""


@dataclass(frozen=True)
class Card:
    """A kind of GPU."""

    architecture: str  # such as "sm_90"
    platform: str = "cuda"  # as JAX names it

    def compile(self, text: str) -> Any:
        """The machine code, by NVRTC, which needs no GPU.

        Products are rounded on their own, and the tiniest floats are 0, as in a run on a CPU.
        """
        from cuda.core import Program, ProgramOptions

        options = ProgramOptions(arch=self.architecture, std="c++17", fma=False, ftz=True)
        return Program(text, code_type="c++", options=options).compile("cubin")

    def load(self, text: str) -> Launch:
        from cuda import core

        machine_code = self.compile(text)
        kernel = machine_code.get_kernel("run")

        def launch(context: Any, numbers: Sequence[int], buffers: Sequence[Any]) -> None:
            pointers = [buffer.__cuda_array_interface__["data"][0] for buffer in buffers]
            config = core.LaunchConfig(grid=math.ceil(numbers[0] / THREADS), block=THREADS)
            stream = core.Stream.from_handle(context.stream)
            core.launch(stream, config, kernel, *map(np.int32, numbers), *pointers)

        return launch


def card_of(device: Any) -> Card | None:
    """None for a device that is no NVIDIA GPU."""
    if device.platform != "gpu" or device not in _nvidia_devices():
        return None
    return Card("sm_" + device.compute_capability.replace(".", ""))


@functools.cache
def _nvidia_devices() -> list[Any]:
    try:
        return jax.devices("cuda")
    except RuntimeError:
        return []
