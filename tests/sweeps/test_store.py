import errno
import fcntl
import os
import pickle
import platform
import shutil
import signal
import subprocess
import time
import warnings
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from support import COMMAND, KEY, command, files_in, rough_task

import jaxvdbe as vd
from jaxvdbe.cli import gallery
from jaxvdbe.engine.cuda import cards
from jaxvdbe.sweeps import hardware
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
    assert tree.attrs["jaxvdbe_format"] == 2
    assert tree.attrs["provenance"].keys() == {"jaxvdbe", "jax", "jaxlib", "device"}
    assert tree.attrs["sweeps"]["q_learning/vdbe"]["strategy"]["sigma"] == [0.1, 1, 10]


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
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setitem(hardware._VERSIONS, "jax", "0.1")
        interrupt_at(patch, 1)
        vd.sweep(*ARGUMENTS, **OPTIONS, out=tmp_path)
    before = files_in(tmp_path)
    with pytest.raises(ValueError, match=r"begun elsewhere \(jax is 0.1"):
        vd.sweep(*ARGUMENTS, **OPTIONS, out=tmp_path)
    assert files_in(tmp_path) == before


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


def test_a_result_never_changes_under_its_reader(tmp_path, monkeypatch):
    def stored(sigma):
        return vd.sweep(*ARGUMENTS[:2], vd.VDBE([0.1, 1, sigma]), **OPTIONS, out="r.zarr")

    for name in "ab":
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "a")
    first, wanted = stored(10), vd.sweep(*ARGUMENTS, **OPTIONS)
    monkeypatch.chdir(tmp_path / "b")
    second = stored(0.01)
    for reader in first, pickle.loads(pickle.dumps(first)):
        xr.testing.assert_identical(reader, wanted)
    shutil.rmtree("r.zarr")
    with pytest.raises(ValueError, match=r"b/r\.zarr .* deleted or replaced"):
        vd.stats.summary(second)
    stored(10)
    with pytest.raises(ValueError, match=r"b/r\.zarr .* deleted or replaced"):
        second.returns.mean()


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_what_a_store_gives_can_be_saved_again(tmp_path):
    result = vd.sweep(*ARGUMENTS, **OPTIONS, out=tmp_path / "s").isel(seed=slice(3, 20))
    result.to_zarr(tmp_path / "copy")
    xr.testing.assert_identical(xr.open_zarr(tmp_path / "copy", chunks=None), result)


def test_a_home_folder_and_a_file_url_work_and_other_urls_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for out in "~/a", (tmp_path / "home/b c").as_uri():
        vd.sweep(*ARGUMENTS, **OPTIONS, out=out)
        assert vd.open_store(out).leaves[0].sizes["seed"] == 50
    for out in "s3://bucket/a", Path("gs://bucket/a"), "cache::s3://bucket/a", "file://host/a":
        with pytest.raises(ValueError, match="is a URL"):
            vd.sweep(*ARGUMENTS, **OPTIONS, out=out)
    assert sorted(map(str, Path().glob("*/*"))) == ["home/a", "home/b c"]


@pytest.mark.parametrize("label", ["x.partial", "aux", "NUL.txt", "zarr.json", "学" * 45])
def test_odd_labels_beside_a_file_browsers_own_file(tmp_path, label):
    (tmp_path / ".DS_Store").write_bytes(b"\0")
    arguments = ARGUMENTS[0], {label: ARGUMENTS[1]}, {label: ARGUMENTS[2]}
    vd.study(*arguments, **OPTIONS, out=tmp_path)
    (tmp_path / ".zmetadata").unlink()
    vd.study(*arguments, **OPTIONS, out=tmp_path)
    assert xr.open_datatree(tmp_path, engine="zarr").leaves[0].attrs["strategy"] == label
    assert not {path.name.lower().split(".")[0] for path in tmp_path.rglob("*")} & {"aux", "nul"}
    assert len(gallery._stem(vd.open_store(tmp_path).leaves[0]).encode()) < 200


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks(tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    def second_writer(*_):
        patch.undo()
        with pytest.raises(ValueError, match=r"another process.* delete ") as refusal:
            vd.sweep(*ARGUMENTS, **OPTIONS, out=tmp_path)
        assert Path(str(refusal.value).rpartition("delete ")[2]).exists()
        raise KeyboardInterrupt

    monkeypatch.setattr(fcntl, "flock", flock)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(group.GroupSink, "put", second_writer)
        vd.sweep(*ARGUMENTS, **OPTIONS, out=tmp_path)
    assert vd.sweep(*ARGUMENTS, **OPTIONS, out=tmp_path).steps.min() >= 10


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the flag is for that kind of CPU")
def test_a_cpu_with_other_arithmetic_does_not_go_on_with_a_store(tmp_path):
    (tmp_path / "short.toml").write_text(LONG.replace("9000", "9"))
    run = "run", tmp_path / "short.toml", "--out", tmp_path / "s"
    assert command(*run).returncode == 0
    next((tmp_path / "s").glob("*/*/returns/0*")).unlink()
    older = command(*run, env=os.environ | {"XLA_FLAGS": "--xla_cpu_max_isa=SSE4_2"})
    assert older.returncode == 2 and "begun elsewhere (device is cpu" in older.stderr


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
