"""Print the benchmarks as Markdown: `python experiments/benchmarks/run.py [SECTION ...]`."""

import platform
import sys

import jax
import numba
from commands import commands
from gpu import gpu
from interfaces import exact, gradients, interfaces, storage
from machines import cluster, throughput
from methods import methods
from paper_cases import paper
from tasks import scaling, sizes, tasks

from jaxvdbe.core.checks import choose
from jaxvdbe.sweeps.hardware import local_hardware

SECTIONS = (
    *(paper, tasks, sizes, scaling, methods, interfaces, storage),
    *(commands, exact, gradients, throughput, cluster, gpu),
)

if __name__ == "__main__":
    known, hardware = {section.__name__: section for section in SECTIONS}, local_hardware()
    chosen = [known[choose(name, known, "section")] for name in sys.argv[1:] or known]
    versions = (
        f"Python {platform.python_version()}, JAX {jax.__version__}, Numba {numba.__version__}"
    )
    print(f"{versions}, {hardware.workers} × {hardware.kind}")
    for section in chosen:
        section()
