"""Which back end does a program's runs, and why."""

import warnings
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxvdbe.core.checks import choose
from jaxvdbe.core.errors import Refusal
from jaxvdbe.core.results import Backend
from jaxvdbe.core.setup import Setup
from jaxvdbe.engine.cuda import cards
from jaxvdbe.engine.cuda import turns as cuda
from jaxvdbe.engine.runs import Runs
from jaxvdbe.engine.tiles import FOREVER, default_device, size_in_bytes
from jaxvdbe.engine.vetting import verdict
from jaxvdbe.engine.xla import turns as xla
from jaxvdbe.training.program import Program

BACKENDS = ("auto", "cuda", "xla")


class BackendWarning(RuntimeWarning):
    """There is an NVIDIA GPU, but the runs are not one kernel on it, and so are much slower."""


def choose_backend(program: Program, setup: Setup, wanted: str = "auto") -> Backend:
    """The kernel on an NVIDIA GPU if it passes its trial, and else XLA.

    Asking for "cuda" where that cannot be had raises a ValueError with the reason.
    """
    wanted = choose(wanted, BACKENDS, "backend")
    if wanted == "xla":
        return Backend("xla", "it was asked for")
    if (card := cards.card_of(default_device())) is None:
        backend = Backend("xla", "no NVIDIA GPU is in use")
    else:
        backend = verdict(card, program, setup)
    if backend.name != "cuda" and wanted == "cuda":
        raise Refusal(f"the back end cuda cannot do these runs: {backend.reason}")
    if backend.name != "cuda" and card is not None:
        warnings.warn(f"running on XLA, which is slower: {backend.reason}", BackendWarning, 1)
    return backend


def advance(
    program: Program,
    backend: Backend,
    lanes: Runs,
    carry: Any,
    busy: Array,
    blocks: Any = FOREVER,
    patience: Any = FOREVER,
) -> tuple[Any, Array]:
    """The carry [lane, ...] after at most `blocks` blocks of the busy lanes, and the blocks left.

    XLA may stop earlier, once the lanes that have nothing to do have waited `patience` blocks.
    """
    blocks, patience = jnp.int32(blocks), jnp.int32(patience)

    def on_xla(carry: Any) -> tuple[Any, Array]:
        return xla.advance(program, lanes, carry, busy, blocks, patience)

    card = cards.card_of(default_device())
    if backend.name == "xla" or card is None:
        return on_xla(carry)

    def as_kernel(carry: Any) -> tuple[Any, Array]:
        return cuda.advance(card, program, lanes, carry, busy, blocks)

    # A user may still put the arguments of a compiled program on another device.
    return lax.platform_dependent(carry, default=on_xla, **{card.platform: as_kernel})


def scratch_bytes(program: Program, setup: Setup, backend: Backend) -> int:
    """What one run needs beside its carry and its results."""
    return size_in_bytes(cuda.kernel_for(program, setup).scratch) if backend.name == "cuda" else 0
