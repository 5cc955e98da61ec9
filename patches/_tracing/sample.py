"""A call as it is kept for the replay. Plain torch opens this, so it imports nothing that a patch provides."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

REDISTRIBUTE = "redistribute"
"""Stands for an operator that takes a tensor and its new placements."""
REDUCE_SCATTER = "reduce_scatter_tensor"
"""Stands for that collective, whose input is given as a Partial tensor."""
MOST_RANKS = 8
"""A call on a larger mesh is replayed in small."""
MOST_BYTES = 16 << 20
"""Likewise one whose tensors are larger, over all ranks."""


@dataclass
class Piece:
    """A tensor argument. One without placements is a plain tensor."""

    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype
    placements: tuple[Any, ...] | None
    local: torch.Tensor | None = None


@dataclass
class Sample:
    operator: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    mesh_shape: tuple[int, ...]
    is_inference: bool = False
    replicates_implicitly: bool = False
    has_values: bool = True
    """Whether two runs give the same numbers, as a random operator's do not."""
    earlier: tuple[tuple[Any, ...], dict[str, Any]] | None = None
    """The arguments and keywords of a call to make first, for what it leaves in torch's cache."""
    is_written_to: bool = False
    """Whether the results are views, and the question is whether a write to them reaches their base."""

    def pieces(self) -> list[Piece]:
        found: list[Piece] = []
        map_pieces(found.append, (self.args, self.kwargs))
        return found

    def is_small(self) -> bool:
        size = sum(math.prod(piece.shape) * piece.dtype.itemsize for piece in self.pieces())
        return math.prod(self.mesh_shape) <= MOST_RANKS and size <= MOST_BYTES

    def in_small(self) -> Sample | None:
        """The call on at most two ranks a mesh dimension, if each size can stay as even or uneven as it was."""
        mesh_shape = tuple(min(ranks, 2) for ranks in self.mesh_shape)
        uneven = {size for piece in self.pieces() for size in _uneven_sizes(piece, self.mesh_shape)}
        sizes = sorted({size for piece in self.pieces() for size in piece.shape if size > MOST_RANKS})
        smaller = {size: 2 * MOST_RANKS - (size in uneven) for size in sizes}

        def shrink(value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(map(shrink, value))
            if type(value) is dict:
                return {name: shrink(item) for name, item in value.items()}
            if not isinstance(value, Piece):
                return smaller.get(value, value) if type(value) is int else value
            shape, order = shrink(value.shape), sorted(range(len(value.shape)), key=lambda dim: -value.stride[dim])
            stride = torch.empty_permuted(shape, order, device="meta").stride()
            return Piece(shape, stride, value.dtype, value.placements and tuple(map(_on_two_ranks, value.placements)))

        args, kwargs, earlier = shrink((self.args, self.kwargs, self.earlier))
        small = replace(self, args=args, kwargs=kwargs, earlier=earlier, mesh_shape=mesh_shape)
        is_alike = all(
            len(_uneven_sizes(before, self.mesh_shape)) == len(_uneven_sizes(after, mesh_shape))
            for before, after in zip(self.pieces(), small.pieces())
        )
        return small if is_alike and small.is_small() else None


def map_pieces(function: Callable[[Piece], object], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)([map_pieces(function, item) for item in value])
    if type(value) is dict:
        return {name: map_pieces(function, item) for name, item in value.items()}
    return function(value) if isinstance(value, Piece) else value


def _uneven_sizes(piece: Piece, mesh_shape: tuple[int, ...]) -> list[int]:
    splits = [(getattr(p, "dim", None), ranks) for p, ranks in zip(piece.placements or (), mesh_shape)]
    return [size for dim, size in enumerate(piece.shape) if size % math.prod(n for split, n in splits if split == dim)]


def _on_two_ranks(placement: Any) -> Any:
    return type(placement)(placement.dim, split_factor=2) if getattr(placement, "split_factor", 1) > 2 else placement
