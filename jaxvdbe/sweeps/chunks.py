"""Boxes of a grid that are also unbroken ranges of its runs."""

import math
from collections.abc import Iterator

import numpy as np

Region = tuple[slice, ...]


def chunk_shape(shape: tuple[int, ...], most: int) -> tuple[int, ...]:
    """A box of at most `most` runs, which takes the last axes whole for as long as they fit."""
    box: list[int] = []
    for size in reversed(shape):
        fitting = max(1, most // math.prod(box))
        box.insert(0, math.ceil(size / math.ceil(size / fitting)))
        most = most if box[0] == size else 1
    return tuple(box)


def regions(shape: tuple[int, ...], chunk: tuple[int, ...]) -> Iterator[Region]:
    """All chunks of a grid, in the order of their runs."""
    counts = [math.ceil(size / side) for size, side in zip(shape, chunk, strict=True)]
    for numbers in np.ndindex(*counts):
        sides = zip(numbers, chunk, shape, strict=True)
        yield tuple(slice(i * side, min((i + 1) * side, size)) for i, side, size in sides)


def corner(region: Region) -> list[int]:
    return [side.start for side in region]


def extent(region: Region) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in region)


def runs_of(region: Region, shape: tuple[int, ...]) -> range:
    start = int(np.ravel_multi_index(corner(region), shape))
    return range(start, start + math.prod(extent(region)))
