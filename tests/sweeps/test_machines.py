"""Executors, containers and shared accelerators."""

import concurrent.futures
import multiprocessing
import os
import threading
import time
from typing import Any

import jax
import jax.numpy as jnp
import pytest
from support import arms

import jaxvdbe as vd
from jaxvdbe.sweeps import limits, worker
from jaxvdbe.sweeps.hardware import local_hardware

SWEEP = arms(0, 1), vd.Sarsa(), vd.Greedy()


def pool_by(method):
    return concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context(method))


def test_a_pool_that_forks_is_refused_with_the_way_out():
    with pool_by("fork") as pool, pytest.raises(ValueError, match=r'get_context\("spawn"\)'):
        vd.sweep(*SWEEP, episodes=1, seeds=1, executor=pool)


@pytest.mark.slow
def test_a_worker_keeps_float64_data_and_its_loss_is_named():
    class Arms(vd.Environment):
        pay: Any = vd.data()
        states, actions, max_steps = 1, 2, 1

        def init(self, noise):
            return 0

        def reset(self, state, noise):
            return state

        def step(self, state, action, noise):
            return state, self.pay[action], True

    with jax.enable_x64(), pool_by("spawn") as pool:
        arguments = Arms(jnp.array([0.1, 0.1 + 1e-9])), vd.QLearning(1, q_init=1), vd.Greedy()
        options = {"episodes": 4, "seeds": 2, "record": ["q"], "executor": pool}
        assert vd.sweep(*arguments, **options).q[0, 0].values == pytest.approx(
            [0.1, 0.1 + 1e-9], 1e-14
        )
        pool.submit(os._exit, 1)
        with pytest.raises(vd.WorkersLost):
            vd.sweep(*arguments, **options)


VERSION_2 = {
    "own": "0::/job/step\n",
    "job/cpu.max": "50000 100000\n",
    "job/step/cpu.max": "max 100000\n",
    "job/memory.max": "5000000\n",
    "job/memory.current": "4000000\n",
    "job/memory.stat": "anon 3000000\ninactive_file 1000000\n",
    "job/step/memory.max": "max\n",
}
VERSION_1 = {
    "own": "4:memory:/docker/x\n3:cpu,cpuacct:/docker/x\n",
    "cpu,cpuacct/cpu.cfs_quota_us": "100000\n",
    "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
    "memory/memory.limit_in_bytes": "5000000\n",
    "memory/memory.usage_in_bytes": "3000000\n",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_a_containers_limits_count(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(limits, "_GROUPS", tmp_path)
    monkeypatch.setattr(limits, "_OWN_GROUPS", tmp_path / "own")
    assert (limits.usable_cores(), limits.free_memory()) == (1, 2_000_000)
    assert local_hardware().workers == len(jax.local_devices())
    with pytest.raises(ValueError, match="stream them to a store"):
        vd.sweep(*SWEEP, episodes=1000, seeds=1000)


def test_threads_that_share_an_accelerator_take_turns():
    class Card:
        platform = "gpu"

    card, inside, most = Card(), set(), []

    def work(_):
        with worker._turn_on(card):
            inside.add(threading.get_ident())
            time.sleep(0.002)
            most.append(len(inside))
            inside.remove(threading.get_ident())

    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))
    assert most == [1] * 16
