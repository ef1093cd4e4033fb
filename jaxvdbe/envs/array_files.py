"""Tasks from the files of NumPy and MATLAB."""

import difflib
import inspect
import math
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from jaxvdbe.core.checks import choose
from jaxvdbe.core.errors import Refusal, within
from jaxvdbe.core.files import AnyPath, local_path
from jaxvdbe.envs.arrays import from_arrays
from jaxvdbe.envs.tables import from_table
from jaxvdbe.envs.tabular import TabularTask

MAX_FILE_BYTES = 2**31
"""The most that a file may hold, unpacked."""

ARGUMENTS = tuple(inspect.signature(from_arrays).parameters)
_SHORT_NAMES = {"p": "transitions", "t": "transitions", "r": "rewards"}
_LIKELY_MEANINGS = {
    **dict.fromkeys(
        ("terminal", "terminals", "terminal_states", "done", "absorbing"), "end_states"
    ),
    **dict.fromkeys(("initial", "initial_state", "isd", "s0", "p0", "mu0", "init"), "start"),
    **{"initial_state_distrib": "start", "start_state": "start", "mask": "valid"},
}


def from_npz(path: AnyPath, **options: Any) -> TabularTask:
    """A task from a `.npz` or `.mat` file whose arrays are named as `from_arrays` names them.

    `P` and `R` stand for `transitions` and `rewards`. `options` take precedence over the file, and
    other arrays in it are not read. A CSV file is passed on to `from_table`.
    """
    file = local_path(path)
    if file.suffix.lower() in (".csv", ".tsv", ".txt"):
        if "max_steps" not in options:
            raise Refusal(f"max_steps must be given beside {file.name}")
        names = "max_steps", "start", "end_states"
        return from_table(file, **{choose(k, names, "option"): x for k, x in options.items()})
    with within(file.name):
        read = _read_mat if file.suffix.lower() == ".mat" else _read_npz
        given = read(file, options) | options
        for name in ("transitions", "rewards", "max_steps"):
            if name not in given:
                raise Refusal(f"{name} is neither in the file nor given beside it")
        return from_arrays(**given)


def _wanted(names: Iterable[str], options: dict[str, Any]) -> dict[str, str]:
    """The array for each argument. A name that is nearly an argument's must not be passed over."""
    found: dict[str, str] = {}
    doubtful: dict[str, str] = {}
    spellings = {argument.replace("_", ""): argument for argument in ARGUMENTS} | _SHORT_NAMES
    # T may be a horizon where there is a P, and so comes last.
    for name in sorted(names, key=lambda name: (name.lower() == "t", name)):
        plain = name.lower().replace("-", "_").replace(" ", "_")
        if argument := spellings.get(plain.replace("_", "")):
            if argument in found and plain != "t":
                raise Refusal(f"both {found[argument]} and {name} could be {argument}: remove one")
            found.setdefault(argument, name)
        elif near := difflib.get_close_matches(plain, ARGUMENTS, n=1, cutoff=0.8):
            doubtful[near[0]] = name
        elif plain in _LIKELY_MEANINGS:
            doubtful[_LIKELY_MEANINGS[plain]] = name
    if unexplained := doubtful.keys() - found.keys() - options.keys():
        argument = min(unexplained)
        raise Refusal(
            f"unknown array {doubtful[argument]!r}: did you mean {argument!r}? Rename it, or give "
            f"{argument} beside the file"
        )
    return {argument: name for argument, name in found.items() if argument not in options}


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise Refusal(f"it unpacks to {size:,} bytes, past the limit of {MAX_FILE_BYTES:,}")


def _read_npz(path: Path, options: dict[str, Any]) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(sum(member.file_size for member in archive.infolist()))
        with np.load(path, allow_pickle=False) as file:
            return {argument: file[name] for argument, name in _wanted(file, options).items()}
    except Refusal:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise Refusal(f"it is no usable .npz file: {error}") from None


def _read_mat(path: Path, options: dict[str, Any]) -> dict[str, Any]:
    from scipy import io

    with path.open("rb") as file:
        try:
            listed = io.whosmat(file)
            _check_size(sum(8 * math.prod(shape) for _, shape, kind in listed if kind != "sparse"))
            wanted = _wanted([name for name, _, _ in listed], options)
            arrays = io.loadmat(
                file, variable_names=list(wanted.values()), mat_dtype=True, spmatrix=False
            )
        except Refusal:
            raise
        except Exception as error:  # SciPy's reader has errors of many kinds.
            raise Refusal(f"it is no usable .mat file: save it with -v7 ({error})") from None
    return {argument: _from_matlab(argument, arrays[name]) for argument, name in wanted.items()}


def _from_matlab(argument: str, array: Any) -> Any:
    """MATLAB has two axes even for one number, and counts states from 1."""
    if argument in ("transitions", "rewards", "reward_noise", "valid"):
        return array
    array = np.squeeze(array)
    holds_states = (
        array.dtype != bool and array.size > 0 and (argument == "end_states" or not array.ndim)
    )
    if argument in ("start", "end_states") and holds_states:
        raise Refusal(
            f"{argument} holds numbers of states, which MATLAB counts from 1 and Python from 0: "
            f"give {argument} beside the file, counted from 0"
        )
    return array
