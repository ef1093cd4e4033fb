"""Accelerators as far as a CPU can test them, and for real where there is one."""

import functools
import itertools
import os
import subprocess
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from support import KEY, assert_mean_is, make, rough_task, seed_key

import jaxvdbe as vd
from jaxvdbe.engine import tiles
from jaxvdbe.engine.queue import empty_queue
from jaxvdbe.learners import LEARNERS
from jaxvdbe.strategies import STRATEGIES
from jaxvdbe.sweeps import worker
from jaxvdbe.sweeps.hardware import Choice, Hardware, Tile, tile_for
from jaxvdbe.sweeps.plan import make_plans
from jaxvdbe.training.records import RECORDS

ENV, GPU = rough_task(), Hardware("gpu", "card", workers=4, memory=60 * 2**30, versions={})
XLA = Choice(vd.Backend("xla", ""))
needs_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="there is no GPU")


@pytest.fixture
def lower_for_cuda(monkeypatch):
    """Trace as on a machine whose default back end is a GPU. Traces of the CPU's are set aside."""

    def lower(function, *arguments):
        with jax.default_matmul_precision("highest"):
            exported = jax.export.export(jax.jit(function), platforms=["cuda"])(*arguments)
        text = exported.mlir_module()
        assert "xla_cpu" not in text and "stablehlo.while" in text
        return text

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(
        tiles, "default_device", lambda: SimpleNamespace(platform="gpu", memory_stats=dict)
    )
    return lower


@pytest.mark.parametrize(("learner", "strategy"), list(zip(itertools.cycle(LEARNERS), STRATEGIES)))
@pytest.mark.slow
def test_a_sweeps_program_lowers_for_cuda(learner, strategy, lower_for_cuda):
    (plan,) = make_plans(ENV, *make(learner, strategy), episodes=9, seeds=1000, record=RECORDS)
    tile = tile_for(plan, XLA, GPU, 4, streamed=False)
    piece = worker.Piece(plan.program, XLA.backend, plan.select(range(plan.runs)), tile, "float32")
    queue = jax.eval_shape(lambda: empty_queue(plan.shapes, *tile))
    program = functools.partial(worker.work_slice, plan.program, XLA.backend)
    assert "tensor<1000x9xf32>" in lower_for_cuda(program, queue, *worker.arguments(piece), 1)


@pytest.mark.slow
def test_the_pure_functions_lower_for_cuda(lower_for_cuda):
    def everything(sigma):
        arguments = ENV, vd.Sarsa(), vd.VDBESoftmax(sigma)
        options = {"episodes": 5, "seeds": 300}
        recorded = vd.record_transitions(KEY, *arguments, steps=9)
        return (
            vd.train(KEY, *arguments, episodes=5),
            vd.train_grid(KEY, *arguments, **options),
            vd.gradient(KEY, *arguments, over="sigma", **options),
            vd.gradient(KEY, *arguments, over="sigma", method="score", **options),
            jax.grad(lambda x: vd.log_likelihood(recorded, *arguments[:2], vd.VDBE(x)))(sigma),
            vd.expected_return(ENV, jax.nn.softmax(sigma * np.ones((5, 3)))),
        )

    assert "tensor<300x5x3xf32>" in lower_for_cuda(everything, 1.0)


def test_tiles_follow_the_devices_memory():
    def tile(env, seeds, **changes):
        (plan,) = make_plans(env, vd.Sarsa(), vd.VDBE(), episodes=400, seeds=seeds)
        return tile_for(plan, XLA, GPU._replace(**changes), 4, streamed=False)

    cliff = vd.envs.cliff_walking()
    assert tile(cliff, 10**6) == Tile(10**6, 10**6)
    assert tile(cliff, 2 * 10**6) == Tile(500_000, 500_000)
    assert 20_000 < tile(cliff, 10**6, memory=2**30).lanes < 2**30 / 4 / 4000
    assert (
        tile(vd.envs.gridworld("S" + "." * 99_998 + "G"), 10**5, memory=2**40).lanes * 400_000
        < 2**31
    )


@pytest.mark.slow
def test_several_devices_share_the_work(tmp_path):
    script = f"""
import numpy as np, jaxvdbe as vd
from jaxvdbe.sweeps import worker
result = vd.sweep(vd.envs.cliff_walking(), vd.Sarsa(), vd.Softmax(), episodes=99, seeds=3000)
np.save({str(tmp_path / "returns.npy")!r}, result.returns)
assert len({{key[2] for key in worker._programs}}) == 3
"""
    forced = {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script], env=os.environ | forced, check=True)
    here = vd.sweep(vd.envs.cliff_walking(), vd.Sarsa(), vd.Softmax(), episodes=99, seeds=3000)
    there = np.load(tmp_path / "returns.npy")
    if jax.default_backend() == "cpu":
        np.testing.assert_array_equal(there, here.returns)
    assert_mean_is(there.mean(1) - here.returns.values.mean(1, dtype=np.float32), 0, 1e-4)


@needs_gpu
def test_a_sweep_on_the_gpu():
    arguments = vd.envs.cliff_walking(2000), vd.QLearning(0.5, 1), vd.Softmax(1)
    result = vd.sweep(*arguments, episodes=100, seeds=20_000)
    assert result.attrs["backend"] == "cuda", result.attrs["backend_reason"]
    assert result.attrs["device"] == jax.devices()[0].device_kind
    assert_mean_is(result.returns.mean("episode"), -62.464, 0.047)
    np.testing.assert_array_equal(
        result.returns[3], vd.train(seed_key(3), *arguments, episodes=100).returns
    )
