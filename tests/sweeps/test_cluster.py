"""A real Dask scheduler with two worker processes, on loopback."""

import socket
import subprocess
import time

import distributed
import psutil
import pytest
import xarray as xr
from support import COMMAND, command, files_in

import jaxvdbe as vd

OWN = """
import jaxvdbe as vd

class Fading(vd.Mixture):
    start: float = vd.hyper(vd.UNIT)

    def exploration(self, memory, view):
        return self.start / (1 + view.episode)
"""
FILE = """
episodes = 400
seeds = 6000
environment = { name = "bandit_world" }
learner = [{ name = "sarsa" }]
strategy = [{ name = "only_here:Fading", start = [0.5, 1] }]
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "only_here.py").write_text(OWN)
    (tmp_path / "study.toml").write_text(FILE)
    return tmp_path / "study.toml"


def compiled_programs():
    from jaxvdbe.sweeps import worker

    return len(worker._programs)


@pytest.mark.slow
def test_a_cluster_gives_the_local_bits_even_when_a_worker_is_killed(file, tmp_path):
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path / "dask"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        arguments = vd.envs.bandit_world(), vd.Sarsa(), vd.EpsilonGreedy([0.1, 0.5])
        options = {"episodes": 50, "seeds": 2000}
        remote = vd.sweep(*arguments, **options, executor=client.get_executor())
        xr.testing.assert_identical(remote, vd.sweep(*arguments, **options))
        assert list(client.run(compiled_programs).values()) == [1, 1]

        store, address = tmp_path / "remote", cluster.scheduler_address
        victim = psutil.Process(cluster.workers[0].pid)
        with subprocess.Popen(
            [*COMMAND, "run", file, "--out", store, "--scheduler", address]
        ) as run:
            while not list(store.glob("*/*/steps/*[0-9]")):
                assert run.poll() is None
                time.sleep(0.005)
            victim.kill()
            assert not (store / ".zmetadata").exists()
            assert run.wait(120) == 0
        assert max(client.run(compiled_programs).values()) == 2
    assert command("run", file, "--out", tmp_path / "local").returncode == 0
    assert files_in(store) == files_in(tmp_path / "local")


@pytest.mark.slow
def test_losing_the_scheduler_is_one_message_and_the_store_goes_on(file, tmp_path):
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path / "dask"}
    store = tmp_path / "s"
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster:
        words = [*COMMAND, "run", file, "--out", store, "--scheduler", cluster.scheduler_address]
        run = subprocess.Popen(words, stderr=subprocess.PIPE, text=True)
        while not list(store.glob("*/*/steps/*[0-9]")):
            assert run.poll() is None
            time.sleep(0.005)
    with run:
        message = run.communicate(timeout=120)[1]
    assert run.returncode == 1 and message.count("\n") == 1 and "were lost" in message
    assert command("run", file, "--out", store).returncode == 0


@pytest.mark.slow
def test_an_unreachable_scheduler(file, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        done = command("run", file, "--out", tmp_path / "s", "--scheduler", address)
    assert done.returncode == 2 and done.stderr.startswith("Error: cannot reach a Dask scheduler")
    assert not (tmp_path / "s").exists()
