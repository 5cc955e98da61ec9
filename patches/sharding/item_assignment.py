"""`x[0] = y` writes into a view of x. If that cuts a sharded dimension, the view is a gathered copy."""

from __future__ import annotations

from typing import Any

from compatpatch import Edits, Patch

from ..checks import on_ranks
from ..dtensor import DTENSOR
from ._faults import Fault


def apply(edits: Edits) -> None:
    from torch.distributed.tensor import DTensor, Replicate

    assign = DTensor.__setitem__

    def __setitem__(self: Any, index: Any, value: Any) -> None:
        cut = _cut_dimensions(self.shape, index)
        placements = [Replicate() if getattr(p, "dim", None) in cut else p for p in self.placements]
        if tuple(placements) == tuple(self.placements):
            assign(self, index, value)
        else:
            gathered = self.redistribute(placements=placements).clone()
            assign(gathered, index, value)
            self.copy_(gathered.redistribute(placements=self.placements))  # in backward, this gathers the gradient

    edits.set(DTensor, "__setitem__", __setitem__)


def _cut_dimensions(shape: Any, index: Any) -> set[int]:
    """The dimensions that an integer or a slice picks from. Tensors index by `index_put_`, which needs no view."""
    import torch

    def width(item: Any) -> int:
        if item is None or item is Ellipsis or isinstance(item, bool):
            return 0
        return item.ndim if torch.is_tensor(item) and item.dtype in (torch.bool, torch.uint8) else 1

    items = index if isinstance(index, tuple) else (index,)
    cut, dim = set(), 0
    for item in items:
        is_array = isinstance(item, list) or (torch.is_tensor(item) and item.ndim > 0)
        is_whole = isinstance(item, slice) and dim < len(shape) and item.indices(shape[dim]) == (0, shape[dim], 1)
        if width(item) and not is_array and not is_whole:
            cut.add(dim)
        dim += len(shape) - sum(map(width, items)) if item is Ellipsis else width(item)
    return cut


@on_ranks(2)
def check(mesh: Any) -> None:
    import torch
    from torch.distributed.tensor import Shard

    from ._examples import agree

    agree(lambda x: x.__setitem__(slice(1, 3), 7), mesh, (torch.randn(4, 2), Shard(0)))


PATCH = Patch(
    id="sharding.item-assignment",
    summary="Assigning to an index or a slice of a sharded dimension changes the tensor.",
    symptom="`x[0] = 1` does nothing, without an error, if x is sharded along its first dimension.",
    at_risk="`x[i] = y` and `x[i:j] = y` where the index cuts a sharded dimension.",
    target=DTENSOR,
    requires=[Fault.WRITE.value, "sharding.pointwise", "sharding.shapes"],
    apply=apply,
    check=check,
)
