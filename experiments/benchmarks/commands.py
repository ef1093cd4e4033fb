"""The command line, from the start of a process to its end."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import heading, row

FILE = """
episodes = 400
seeds = {seeds}
environment = {{ name = "cliff_walking" }}
learner = [{{ name = "q_learning", alpha = 0.8, gamma = 1 }}]
strategy = [{{ name = "vdbe_softmax", sigma = {{ log = [0.04, 100], count = {settings} }} }}]
"""
PEAK = """
import atexit, sys
def peak():
    line = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
    print(line.split()[1], file=open("peak", "w"))
atexit.register(peak)
from jaxvdbe.cli.main import main
main()
"""


def timed_command(folder, *words, status=0):
    """Seconds and peak megabytes, with a cache of programs that lives in `folder`. Linux only."""
    env = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(Path(folder, "programs"))}
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", PEAK, *words], cwd=folder, env=env, capture_output=True
    )
    took = time.perf_counter() - start
    if done.returncode != status:
        raise RuntimeError(done.stderr.decode())
    return took, int(Path(folder, "peak").read_text()) / 1024


def commands():
    heading("Commands", "Command", "Input", "Seconds", "Peak MB")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "bad.toml").write_text(
            FILE.format(seeds=1, settings=2).replace("sigma", "sigm")
        )
        row("--help", "", *timed_command(folder, "--help"))
        row("run", "a bad file", *timed_command(folder, "run", "bad.toml", "--out", "x", status=2))
        for settings, seeds in (5, 20), (1000, 3), (5, 200_000):
            size, store = f"{settings:,} settings × {seeds:,} seeds", f"{seeds}.zarr"
            Path(folder, "a.toml").write_text(FILE.format(seeds=seeds, settings=settings))
            row("run", size, *timed_command(folder, "run", "a.toml", "--out", store))
            if seeds == 20:
                row("run, again", size, *timed_command(folder, "run", "a.toml", "--out", "again"))
            row("summary", size, *timed_command(folder, "summary", store))
            row("plot", size, *timed_command(folder, "plot", store, "--out", "plots"))
