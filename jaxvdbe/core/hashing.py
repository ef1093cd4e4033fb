"""Hashes of arrays and of text. Stores hold them, so their values must never change."""

import hashlib
from typing import Any

import jax
import numpy as np

from jaxvdbe.core.settings import is_key


def hash_of_arrays(tree: Any) -> str:
    """Of the names, types, shapes and entries of the arrays in a pytree."""
    digest = hashlib.sha256()
    for path, leaf in jax.tree.leaves_with_path(tree):
        array = np.ascontiguousarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)
        digest.update(f"{jax.tree_util.keystr(path)} {array.dtype.str} {array.shape}".encode())
        digest.update(array.ravel().view(np.uint8))
    return digest.hexdigest()[:32]


def hash_of_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
