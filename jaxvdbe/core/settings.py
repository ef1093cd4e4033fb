"""The settings of JAX that a run depends on."""

import contextlib
from collections.abc import Iterator
from typing import Any, Literal

import jax
import numpy as np

Precision = Literal["float32", "float64"]


@contextlib.contextmanager
def usual_settings() -> Iterator[None]:
    """JAX's defaults for mixing types and for drawing bits, in this thread and for this while.

    Every entry point traces under them, so that a seed is the same run in every program.
    """
    with jax.numpy_dtype_promotion("standard"), jax.threefry_partitionable(True):
        yield


def float_type() -> np.dtype:
    """float32, or float64 where JAX is set to it."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def current_precision() -> Precision:
    return "float64" if float_type() == np.float64 else "float32"


def in_precision(precision: Precision) -> contextlib.AbstractContextManager[None]:
    """JAX's floats are of that type, in this thread and for this while."""
    return jax.enable_x64(precision == "float64")


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_key(array: Any) -> bool:
    """Whether an array, or its abstract value, holds keys of `jax.random`."""
    return hasattr(array, "dtype") and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
