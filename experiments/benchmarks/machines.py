"""Large sweeps: on the default device, which may be a GPU, and on a Dask cluster."""

import os

import distributed
import jax
import psutil
from timing import heading, in_numba, in_plain_jax, once, rates, row, swept

import jaxvdbe as vd

CLIFF = vd.envs.cliff_walking(), vd.QLearning(0.8, 1.0), vd.VDBESoftmax()


def throughput():
    """On a GPU, run it again with JAX_PLATFORMS=cpu to find where the GPU overtakes."""
    columns = "Runs", "sweep", "Plain JAX", "Numba"
    heading(f"The cliff on {jax.devices()[0].device_kind}, in million steps a second", *columns)
    plain_limit = 1000 if jax.default_backend() == "cpu" else 10**6
    for seeds in 100, 1000, 10**4, 10**5, 10**6:
        options = {"episodes": 400, "seeds": seeds}
        ours, numba = rates(swept(*CLIFF, **options), in_numba(*CLIFF, **options), repeats=1)
        plain = rates(in_plain_jax(*CLIFF, **options), repeats=1) if seeds <= plain_limit else [""]
        row(seeds, ours, *plain, numba)


def pin(core):
    for thread in psutil.Process().threads():
        os.sched_setaffinity(thread.id, {core})


def cluster():
    heading("Two one-core Dask workers on loopback", "Local seconds", "Cluster seconds", "Speed")
    arguments = vd.envs.bandit_world(), vd.QLearning(0.1, 0.9), vd.VDBESoftmax([0.1, 1, 10])
    options = {"episodes": 400, "seeds": 100_000, "workers": 2}
    local = once(swept(*arguments, **options))
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as workers,
        distributed.Client(workers) as client,
    ):
        for address, core in zip(client.nthreads(), sorted(os.sched_getaffinity(0)), strict=False):
            client.run(pin, core, workers=[address])
        remote = once(swept(*arguments, **options, executor=client.get_executor()))
    row(local, remote, f"{local / remote:.0%}")
