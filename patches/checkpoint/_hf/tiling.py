"""Whether shards make up a whole tensor."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Sequence

Box = tuple[Sequence[int], Sequence[int]]
"""Offsets and sizes."""


def tiles(boxes: Collection[Box], shape: Sequence[int]) -> bool:
    """Whether every element of `shape` lies in exactly one box, in time linear in the number of boxes.

    A box is a signed sum of the orthants at its corners, and orthants are linearly independent. So the boxes add up to
    the whole exactly if their signed corners cancel those of the whole.
    """
    boxes = [box for box in boxes if math.prod(box[1])]
    if not math.prod(shape):
        return not boxes
    cut = [dim for dim, size in enumerate(shape) if any((at[dim], sizes[dim]) != (0, size) for at, sizes in boxes)]
    corners: Counter[tuple[int, ...]] = Counter()
    for sign, (offsets, sizes) in [(-1, ([0] * len(shape), shape)), *((1, box) for box in boxes)]:
        for ends in itertools.product((0, 1), repeat=len(cut)):
            corners[tuple(offsets[dim] + end * sizes[dim] for dim, end in zip(cut, ends))] += sign * (-1) ** sum(ends)
    return not any(corners.values())


def overlap(first: Box, second: Box) -> Box | None:
    starts = [max(pair) for pair in zip(first[0], second[0])]
    sizes = [min(a + m, b + n) - start for a, m, b, n, start in zip(*first, *second, starts)]
    return (starts, sizes) if all(size > 0 for size in sizes) else None
