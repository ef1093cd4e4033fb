"""Stores that were killed, cut off from power or damaged, in the formats 1 and 2."""

import json
import os
import shutil
import stat
import threading
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from support import ROOT, files_in, rough_task, slow

import jaxvdbe as vd
from jaxvdbe.sweeps import hardware
from jaxvdbe.sweeps.store import group
from jaxvdbe.training.records import RECORDS

ARGUMENTS = rough_task(), vd.QLearning([0.1, 0.5]), vd.VDBE([0.1, 1, 10])
OPTIONS = {"episodes": 10, "seeds": 50, "bin": 4, "record": ["lengths", "q"]}
GROUP = "q_learning/vdbe"


def flip(content, at, bit=1):
    return content[:at] + bytes([content[at] ^ bit]) + content[at + 1 :]


def last_digit(content):
    return max(content.rfind(digit) for digit in b"0123456789")


DAMAGE = {
    "deleted": lambda content: None,
    "emptied": lambda content: b"",
    "cut in half": lambda content: content[: len(content) // 2],
    "cut by a byte": lambda content: content[:-1],
    "zeroed": lambda content: bytes(len(content)),
    "a bit flipped": lambda content: flip(content, len(content) // 2),
    "a digit changed": lambda content: flip(content, last_digit(content)),
    "appended to": lambda content: content + b"x",
}
CHUNKS = [f"{GROUP}/{name}" for name in ("returns/1.0.0.0", "steps/0.0.0", "diverged/1.0.0")]
LABELS = [".zmetadata", ".zattrs", ".zgroup", "q_learning/.zgroup", f"{GROUP}/.zattrs"]
LABELS += [f"{GROUP}/{name}" for name in ("returns/.zarray", "q/.zattrs", "sigma/0")]


def damage(file, how):
    content = DAMAGE[how](file.read_bytes())
    file.unlink()
    if content is not None:
        file.write_bytes(content)


@pytest.fixture
def written(monkeypatch):
    """The chunks that are computed. A sweep of `ARGUMENTS` has two."""
    write, regions = group.GroupSink._write, []

    def counting(self, region, parts):
        regions.append(region)
        write(self, region, parts)

    monkeypatch.setattr(group, "_CHUNK_BYTES", 15_000)
    monkeypatch.setattr(group.GroupSink, "_write", counting)
    return regions


@pytest.fixture
def whole(tmp_path, written):
    """The files of a sound store at tmp_path."""
    vd.sweep(*ARGUMENTS, **OPTIONS, out=tmp_path)
    assert len(written) == 2
    written.clear()
    return files_in(tmp_path)


@pytest.mark.parametrize("how", ["a digit changed", *(slow(x) for x in DAMAGE if "digit" not in x)])
def test_damage_is_an_error_and_the_same_call_redoes_just_that(tmp_path, whole, written, how):
    for name in CHUNKS + LABELS:
        damage(tmp_path / name, how)
        with pytest.raises(ValueError, match=f"{tmp_path} is (damaged|unfinished)"):
            vd.open_store(tmp_path).load()
        vd.sweep(*ARGUMENTS, **OPTIONS, out=tmp_path)
        assert len(written) == (name in CHUNKS) and files_in(tmp_path) == whole, name
        written.clear()


@pytest.mark.parametrize("how", ["a bit flipped", *(slow(x) for x in DAMAGE if "bit" not in x)])
def test_damage_in_an_unfinished_store(tmp_path, whole, written, how):
    for name in [*CHUNKS, ".zattrs", ".begun"]:
        (tmp_path / ".zmetadata").unlink()
        shutil.copy(tmp_path / ".zattrs", tmp_path / ".begun")
        damage(tmp_path / name, how)
        vd.sweep(*ARGUMENTS, **OPTIONS, out=tmp_path)
        assert len(written) == (name in CHUNKS) and files_in(tmp_path) == whole, name
        written.clear()


def test_a_sound_chunk_in_the_wrong_place_is_damage_too(tmp_path, whole, written):
    shutil.copy(tmp_path / GROUP / "returns/0.0.0.0", tmp_path / CHUNKS[0])
    with pytest.raises(ValueError, match=r"returns/1\.0\.0\.0 is missing or has changed"):
        vd.stats.summary(tmp_path)
    vd.sweep(*ARGUMENTS, **OPTIONS, out=tmp_path)
    assert len(written) == 1 and files_in(tmp_path) == whole


def test_damage_that_plain_xarray_meets(tmp_path, whole):
    damage(tmp_path / CHUNKS[0], "a bit flipped")
    with pytest.raises(RuntimeError, match="checksum"):
        xr.open_datatree(tmp_path, engine="zarr").load()
    damage(tmp_path / CHUNKS[0], "deleted")
    with pytest.raises(ValueError, match="missing from runs that did not diverge"):
        vd.stats.summary(xr.open_datatree(tmp_path, engine="zarr"))


@pytest.mark.slow
def test_a_kill_at_every_write(tmp_path, written, monkeypatch):
    """A copy of the folder before each change of it is what a kill at that moment leaves."""
    store, moments, lock = tmp_path / "s", [], threading.Lock()

    def after_a_copy(change):
        def changed(*arguments, **options):
            with lock:
                if store.exists():
                    moments.append(files_in(store))
                return change(*arguments, **options)

        return changed

    with monkeypatch.context() as patch:
        for name in "fsync", "replace", "unlink", "mkdir":
            patch.setattr(os, name, after_a_copy(getattr(os, name)))
        wanted = vd.sweep(*ARGUMENTS, **OPTIONS, out=store).load()
    whole, distinct = files_in(store), {tuple(sorted(files.items())) for files in moments}
    assert len(distinct) > len(whole)
    for number, files in enumerate(distinct):
        (left := tmp_path / str(number)).mkdir()
        for name, content in files:
            (left / name).parent.mkdir(parents=True, exist_ok=True)
            (left / name).write_bytes(content[:9] if name.endswith(".partial") else content)
        if not (left / ".zmetadata").exists():
            with pytest.raises(ValueError, match="unfinished"):
                vd.open_store(left)
        xr.testing.assert_identical(vd.sweep(*ARGUMENTS, **OPTIONS, out=left), wanted)
        assert whole.items() <= files_in(left).items()


def test_all_that_is_reported_as_saved_is_on_the_disk(tmp_path, written, monkeypatch):
    """After a power cut, only synced content remains, under the names that were synced."""
    contents, names, fsync, replace = {}, {}, os.fsync, os.replace

    def syncing(descriptor):
        found = os.fstat(descriptor)
        if stat.S_ISDIR(found.st_mode):
            names[found.st_ino] = {entry.name for entry in os.scandir(descriptor)}
        contents[found.st_ino] = found.st_size
        fsync(descriptor)

    def assert_safe(paths):
        for path in paths:
            assert path.name in names[path.parent.stat().st_ino], path
            assert path.is_dir() or contents[path.stat().st_ino] == path.stat().st_size, path

    def renaming(draft, target):
        assert contents[os.stat(draft).st_ino] == os.stat(draft).st_size  # noqa: PTH116
        if Path(target).name == ".zmetadata":
            assert_safe((store / "q_learning").rglob("*"))
        replace(draft, target)

    store = tmp_path / "new/s"
    monkeypatch.setattr(os, "fsync", syncing)
    monkeypatch.setattr(os, "replace", renaming)
    vd.sweep(*ARGUMENTS, **OPTIONS, out=store)
    assert_safe(tmp_path.rglob("*"))
    assert len(files_in(store)) > 30


def sweep_of_the_archives(out):
    agent = vd.QLearning(0.5), vd.EpsilonGreedy([0.2, 0.5])
    vd.sweep(vd.envs.gridworld("SFG"), *agent, episodes=16, seeds=3, record=RECORDS, out=out)


@pytest.mark.parametrize("version", [1, 2])
def test_a_store_of_each_released_format_opens_whole(tmp_path, version):
    shutil.unpack_archive(ROOT / f"tests/data/format_{version}.zip", tmp_path)
    tree = vd.open_store(tmp_path)
    xr.testing.assert_identical(tree, xr.open_datatree(tmp_path, engine="zarr"))
    result = tree["q_learning/epsilon_greedy"].to_dataset()
    assert tree.attrs["jaxvdbe_format"] == version
    assert set(result.data_vars) == {*vd.Run._fields, "final_epsilon"} - {"epsilon"}
    assert (result.lengths.sum("episode") == result.steps).all()
    table = vd.stats.summary(tmp_path)
    assert table[table.window == "greedy"]["mean"].tolist() == [1, 1]


@pytest.mark.parametrize("how", ["deleted", "emptied", "cut in half", "cut by a byte", "zeroed"])
def test_a_file_that_format_1_has_lost(tmp_path, how):
    for name in "q_learning/epsilon_greedy/returns/0.0.0", ".zattrs", ".zgroup":
        shutil.unpack_archive(ROOT / "tests/data/format_1.zip", tmp_path)
        damage(tmp_path / name, how)
        with pytest.raises(ValueError, match="is damaged"):
            vd.open_store(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("finished", [True, False])
def test_the_same_call_completes_a_store_of_format_1(tmp_path, finished, monkeypatch):
    shutil.unpack_archive(ROOT / "tests/data/format_1.zip", tmp_path)
    wanted, before = vd.open_store(tmp_path).load().leaves[0], files_in(tmp_path)
    sweep_of_the_archives(tmp_path)
    assert files_in(tmp_path) == before
    provenance = json.loads((tmp_path / ".zattrs").read_text())["provenance"]
    for name in "jaxvdbe", "jax", "jaxlib":
        monkeypatch.setitem(hardware._VERSIONS, name, provenance[name])
    next(tmp_path.glob("*/*/returns/0*")).unlink()
    if not finished:
        (tmp_path / ".zmetadata").unlink()
    sweep_of_the_archives(tmp_path)
    for tree in vd.open_store(tmp_path), xr.open_datatree(tmp_path, engine="zarr"):
        np.testing.assert_array_equal(tree.leaves[0].returns, wanted.returns)
