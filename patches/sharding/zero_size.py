"""Gathering a tensor with no elements pads its uneven shards wrongly, and the ranks' collectives do not match."""

from __future__ import annotations

from typing import Any

from compatpatch import Edits, Patch

from ..checks import on_ranks
from ..dtensor import DTENSOR, PUBLIC_PACKAGE


def apply(edits: Edits) -> None:
    from torch.distributed.tensor import Shard

    def skip_if_empty(gather: Any) -> Any:
        def wrapper(self: Any, local_tensor: Any, mesh: Any, mesh_dim: int, current_logical_shape: Any) -> Any:
            shape = list(local_tensor.shape)
            shape[self.dim] = current_logical_shape[self.dim]
            if any(type(size) is int and size == 0 for size in shape):
                return local_tensor.new_empty(shape)
            return gather(self, local_tensor, mesh, mesh_dim, current_logical_shape)

        return wrapper

    edits.wrap(Shard, "_to_replicate_tensor", skip_if_empty)


@on_ranks(2)
def check(mesh: Any) -> None:
    import torch
    from torch.distributed.tensor import Shard

    from ._examples import spread

    for dim in (0, 2):
        assert spread(torch.ones(3, 0, 3), mesh, [Shard(dim)]).full_tensor().shape == (3, 0, 3)


PATCH = Patch(
    id="sharding.zero-size",
    summary="An unevenly sharded tensor with no elements can be gathered.",
    symptom="`full_tensor()` of a tensor with a dimension of size 0 crashes or hangs.",
    target=DTENSOR,
    requires=[PUBLIC_PACKAGE],
    apply=apply,
    check=check,
)
