import json
import os
import shutil
import signal
import subprocess
import time
import warnings
from typing import Any

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from support import COMMAND, KEY, ROOT, command, files_in, rough_task

import jaxvdbe as vd
from jaxvdbe.engine.cuda import cards
from jaxvdbe.sweeps.store import group

LONG = """
episodes = 400
seeds = 9000
environment = { name = "bandit_world" }
learner = [{ name = "sarsa" }]
strategy = [{ name = "epsilon_greedy", epsilon = [0.1, 0.5] }]
"""
ARGUMENTS = rough_task(), vd.QLearning([0.1, 0.5]), vd.VDBE([0.1, 1, 10])
OPTIONS = {"episodes": 10, "seeds": 50, "bin": 4, "record": ["lengths", "q"]}


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(group, "_CHUNK_BYTES", 1500)


def interrupt_at(monkeypatch, chunk):
    write, written = group.GroupSink._write, []

    def failing(*arguments):
        if len(written) == chunk:
            raise KeyboardInterrupt
        written.append(write(*arguments))

    monkeypatch.setattr(group.GroupSink, "_write", failing)
    return written


def test_plain_xarray_reads_what_a_sweep_in_memory_gives(tmp_path, small_chunks):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        stored = vd.sweep(*ARGUMENTS, **OPTIONS, out=tmp_path / "s")
        tree = xr.open_datatree(tmp_path / "s", engine="zarr")
    wanted = vd.sweep(*ARGUMENTS, **OPTIONS)
    for found in stored, tree["q_learning/vdbe"].to_dataset():
        xr.testing.assert_identical(found, wanted)
        assert dict(found.dtypes) == dict(wanted.dtypes)
    assert tree.attrs["jaxvdbe_format"] == 1
    assert tree.attrs["provenance"].keys() == {"jaxvdbe", "jax", "jaxlib", "device"}
    assert tree.attrs["sweeps"]["q_learning/vdbe"]["strategy"]["sigma"] == [0.1, 1, 10]


def test_a_store_of_format_1_opens_whole(tmp_path):
    shutil.unpack_archive(ROOT / "tests/data/format_1.zip", tmp_path)
    result = vd.open_store(tmp_path)["q_learning/epsilon_greedy"].to_dataset()
    assert set(result.data_vars) == {*vd.Run._fields, "final_epsilon"} - {"epsilon"}
    assert (result.lengths.sum("episode") == result.steps).all()
    table = vd.stats.summary(tmp_path)
    assert table[table.window == "greedy"]["mean"].tolist() == [1, 1]


def test_going_on_repeats_nothing_that_was_finished(tmp_path, small_chunks, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 5)
        vd.sweep(*ARGUMENTS, **OPTIONS, out=tmp_path / "s")
    with pytest.raises(ValueError, match="unfinished"):
        vd.stats.summary(tmp_path / "s")
    with pytest.raises((FileNotFoundError, ValueError)):
        xr.open_datatree(tmp_path / "s", engine="zarr")
    written = interrupt_at(monkeypatch, None)
    vd.sweep(*ARGUMENTS, **OPTIONS, out=tmp_path / "s", workers=3)
    resumed = len(written)
    vd.sweep(*ARGUMENTS, **OPTIONS, out=tmp_path / "whole")
    assert len(written) - resumed == resumed + 5
    vd.sweep(*ARGUMENTS, **OPTIONS, out=tmp_path / "whole")
    assert len(written) == 2 * resumed + 5
    assert files_in(tmp_path / "s") == files_in(tmp_path / "whole")


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        (ARGUMENTS, {"seeds": 51}, "seeds is 50 there and 51 here"),
        ((*ARGUMENTS[:2], vd.VDBE([0.1, 1, 11])), {}, "sigma"),
        ((*ARGUMENTS[:2], vd.Softmax()), {}, "only one has q_learning/"),
        ((ARGUMENTS[0].replace(reward=-ARGUMENTS[0].reward), *ARGUMENTS[1:]), {}, "fingerprint"),
    ],
)
def test_a_different_sweep_is_refused_untouched(tmp_path, arguments, options, cause):
    vd.sweep(*ARGUMENTS, **OPTIONS, out=tmp_path)
    before = files_in(tmp_path)
    with pytest.raises(ValueError, match=f"different sweep.*{cause}"):
        vd.sweep(*arguments, **OPTIONS | options, out=tmp_path)
    assert files_in(tmp_path) == before


@pytest.mark.slow
def test_an_edit_of_a_users_class_makes_a_different_sweep(tmp_path):
    def strategy(scale):
        schedule = np.linspace(scale, 0, 5000)

        class Own(vd.Mixture):
            key: Any = vd.data()

            def exploration(self, memory, view):
                return jnp.asarray(schedule)[view.episode]

        return Own(KEY)

    for _ in range(2):
        vd.sweep(ARGUMENTS[0], vd.Sarsa(), strategy(1), episodes=2, seeds=1, out=tmp_path)
    with pytest.raises(ValueError, match="your class or function"):
        vd.sweep(ARGUMENTS[0], vd.Sarsa(), strategy(0.5), episodes=2, seeds=1, out=tmp_path)


def test_an_unfinished_store_of_another_jax_is_refused(tmp_path, small_chunks, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        interrupt_at(monkeypatch, 1)
        vd.sweep(*ARGUMENTS, **OPTIONS, out=tmp_path)
    manifest = json.loads((tmp_path / ".zattrs").read_text())
    manifest["provenance"]["jax"] = "0.1"
    (tmp_path / ".zattrs").write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match=r"begun elsewhere \(jax is 0.1"):
        vd.sweep(*ARGUMENTS, **OPTIONS, out=tmp_path)


def test_an_unfinished_store_that_names_no_back_end_goes_on_on_xla(
    tmp_path, small_chunks, monkeypatch
):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 1)
        vd.sweep(*ARGUMENTS, **OPTIONS, out=tmp_path, backend="xla")
    manifest = json.loads((tmp_path / ".zattrs").read_text())
    del manifest["backend"]
    (tmp_path / ".zattrs").write_text(json.dumps(manifest))
    result = vd.sweep(*ARGUMENTS, **OPTIONS, out=tmp_path)
    xr.testing.assert_equal(result, vd.sweep(*ARGUMENTS, **OPTIONS, backend="xla"))


@pytest.mark.slow
@pytest.mark.parametrize("begun", ["xla", "cuda"])
def test_a_store_goes_on_with_the_back_end_that_began_it(begun, tmp_path, small_chunks, card):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 2)
        vd.sweep(*ARGUMENTS, **OPTIONS, out=tmp_path, backend=begun)
    before = files_in(tmp_path)
    with pytest.raises(ValueError, match=f"begun on {begun}.*would mix"):
        vd.sweep(*ARGUMENTS, **OPTIONS, out=tmp_path, backend={"xla": "cuda", "cuda": "xla"}[begun])
    if begun == "cuda":
        with pytest.MonkeyPatch.context() as patch, pytest.raises(ValueError, match="would mix"):
            patch.setattr(cards, "card_of", lambda device: None)
            vd.sweep(*ARGUMENTS, **OPTIONS, out=tmp_path)
    assert files_in(tmp_path) == before
    result = vd.sweep(*ARGUMENTS, **OPTIONS, out=tmp_path)
    assert result.attrs["backend"] == begun
    xr.testing.assert_identical(result, vd.sweep(*ARGUMENTS, **OPTIONS, backend=begun))


@pytest.mark.slow
def test_one_pair_that_needs_xla_takes_its_whole_store_there(tmp_path, card):
    class Sorting(vd.Mixture):
        def exploration(self, memory, view):
            return jnp.sort(abs(view.q))[0] % 1

    arguments, options = (*ARGUMENTS[:2], [ARGUMENTS[2], Sorting()]), OPTIONS
    with pytest.warns(vd.BackendWarning, match="sort"):
        stored, in_memory = (vd.study(*arguments, **options, out=x) for x in (tmp_path, None))
    assert [pair.attrs["backend"] for pair in in_memory.leaves] == ["cuda", "xla"]
    assert [pair.attrs["backend"] for pair in stored.leaves] == ["xla", "xla"]
    assert "q_learning/sorting" in stored["q_learning/vdbe"].attrs["backend_reason"]


@pytest.mark.parametrize("name", ["notes.txt", ".zattrs"])
def test_a_folder_that_is_no_store_is_refused_untouched(tmp_path, name):
    (tmp_path / name).write_text("{}")
    for path in tmp_path, tmp_path / name:
        with pytest.raises(ValueError, match="not a jaxvdbe store"):
            vd.sweep(*ARGUMENTS, **OPTIONS, out=path)
    assert files_in(tmp_path) == {name: b"{}"}


def test_a_path_is_not_read_as_a_url(tmp_path):
    for seeds, name in enumerate(["run", "run#2", "run?3", "a::b"], 1):
        result = vd.sweep(*ARGUMENTS, **OPTIONS | {"seeds": 48 + seeds}, out=tmp_path / name)
        assert result.sizes["seed"] == 48 + seeds


def wait_until(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.slow
def test_real_processes_that_are_stopped_in_every_way(tmp_path):
    (tmp_path / "long.toml").write_text(LONG)
    store, run = tmp_path / "s", ["run", tmp_path / "long.toml", "--out"]

    def finished():
        return len(list(store.glob("*/*/steps/*[0-9]")))

    def start():
        before = finished()
        process = subprocess.Popen([*COMMAND, *run, store], stderr=subprocess.PIPE, text=True)
        wait_until(lambda: finished() > before, process)
        return process

    with start() as process:
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        before, second = files_in(store), command(*run, store)
        after = files_in(store)
        process.kill()
    assert second.returncode == 2 and "another process" in second.stderr and after == before
    assert "unfinished" in command("summary", store).stderr

    with start() as process:
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130 and "Traceback" not in process.stderr.read()

    small_disk = ["sh", "-c", 'ulimit -f 200 && exec "$@"', "sh", *COMMAND, *run, store]
    full = subprocess.run(small_disk, capture_output=True, text=True)
    assert full.returncode == 1 and "Make room" in full.stderr and "Traceback" not in full.stderr

    assert command(*run, store).returncode == 0
    agent = vd.Sarsa(), vd.EpsilonGreedy([0.1, 0.5])
    wanted = vd.sweep(vd.envs.bandit_world(), *agent, episodes=400, seeds=9000)
    xr.testing.assert_identical(vd.open_store(store)["sarsa/epsilon_greedy"].to_dataset(), wanted)
    assert not list(store.rglob("*.partial")) and np.isfinite(wanted.returns).all()
