"""A stand-in for a GPU: a kernel's own text, built by a C++ compiler and run thread by thread."""

import ctypes
import os
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jaxvdbe.engine.cuda.cards import Card
from jaxvdbe.engine.cuda.kernel import THREADS

COMPILER = shutil.which(os.environ.get("CXX", "c++"))

WHAT_CUDA_PROVIDES = """
#include <math.h>
#include <string.h>
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static thread_local
static thread_local struct { int x; } blockIdx, threadIdx;
template <class T> T erfinv(T y) {
  if (!(fabs(y) < 1)) return fabs(y) == 1 ? y * INFINITY : NAN;
  double x = 0, step = 1;
  for (int i = 0; i < 60 && fabs(step) > 1e-15; i++) {
    step = (erf(x) - y) / (2 / sqrt(M_PI) * exp(-x * x));
    x -= step;
  }
  return x;
}
struct Pointer { void* address; template <class T> operator T*() { return (T*)address; } };
"""
GRID = """
extern "C" void launch(int* numbers, Pointer* pointers) {{
  for (blockIdx.x = 0; blockIdx.x * {threads} < numbers[0]; blockIdx.x++)
    for (threadIdx.x = 0; threadIdx.x < {threads}; threadIdx.x++) run({arguments});
}}
"""


@dataclass(frozen=True)
class HostCard(Card):
    architecture: str = "the host"
    platform: str = "cpu"

    def load(self, text):
        (heading,) = (line for line in text.splitlines() if "__global__" in line)
        pointers = heading.count("*")
        arguments = [f"numbers[{k}]" for k in range(heading.count(",") + 1 - pointers)]
        arguments += [f"pointers[{k}]" for k in range(pointers)]
        grid = GRID.format(threads=THREADS, arguments=", ".join(arguments))
        with tempfile.TemporaryDirectory() as folder:
            source, library = Path(folder, "kernel.cpp"), Path(folder, "kernel.so")
            source.write_text(WHAT_CUDA_PROVIDES + text + grid)
            flags = shlex.split(os.environ.get("CXXFLAGS", "-O1"))
            flags += ["-std=c++17", "-ffp-contract=off", "-shared", "-fPIC"]
            subprocess.run([COMPILER, *flags, source, "-o", library], check=True)
            function = ctypes.CDLL(library).launch

        def launch(context, numbers, buffers):
            assert len(numbers) + len(buffers) == len(arguments)
            addresses = np.array([np.asarray(buffer).ctypes.data for buffer in buffers], np.uintp)
            function(np.array(numbers, np.intc).ctypes, addresses.ctypes)

        return launch
