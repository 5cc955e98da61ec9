"""This rank's part of a tensor: how it lies, and moving it to lie otherwise."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor._redistribute import redistribute_local_tensor


def local_of(tensor: Any) -> Any:
    return tensor._local_tensor if isinstance(tensor, DTensor) else tensor


def nothing_of(whole: Any) -> Any:
    """What a rank outside the mesh holds of a tensor, as in torch."""
    return torch.zeros((0,) if whole.ndim else (), dtype=whole.dtype)


def meta_of(tensor: Any) -> Any:
    return TensorMeta(tensor.shape, tensor.stride(), tensor.dtype)


def spec_of(tensor: Any, mesh: Any) -> Any:
    """A plain tensor counts as replicated."""
    if isinstance(tensor, DTensor):
        return tensor._spec
    return DTensorSpec(mesh, (Replicate(),) * mesh.ndim, meta_of(tensor))


def placed(spec: Any, placements: Sequence[Any]) -> Any:
    return DTensorSpec(spec.mesh, tuple(placements), spec.tensor_meta)


def same_layout(one: Any, other: Any) -> bool:
    def layout(spec: Any) -> object:
        # The types, because old releases hold a strided shard equal to a plain one. The order came with torch 2.10.
        return [(type(placement), placement) for placement in spec.placements], getattr(spec, "shard_order", None)

    return one is other or layout(one) == layout(other)


def move(local: Any, source: Any, target: Any) -> Any:
    """This rank's part of a tensor that lies as `source` says, were it to lie as `target` says."""
    if same_layout(source, target):
        return local
    pairs = list(zip(source.placements, target.placements))
    whole = placed(source, [Replicate()] * len(pairs))
    if any(_has_no_direct_way(*pair) for pair in pairs) and not same_layout(source, whole):
        return move(redistribute_local_tensor(local, source, whole), whole, target)
    summed = [dim for dim, (have, want) in enumerate(pairs) if have.is_replicate() and want == Partial()]
    if not summed:
        return redistribute_local_tensor(local, source, target)
    # One rank keeps the value. torch would divide it among them, which rounds it and turns integers into floats.
    copies = placed(target, [Replicate() if dim in summed else want for dim, (_, want) in enumerate(pairs)])
    local = move(local, source, copies)
    return torch.zeros_like(local) if any(source.mesh.get_coordinate()[dim] for dim in summed) else local


def _has_no_direct_way(have: Any, want: Any) -> bool:
    """torch makes a Partial only of a replica, and may skip a step to or from a strided shard."""
    is_new_partial = want.is_partial() and want != have and not have.is_replicate()
    return is_new_partial or hasattr(have, "split_factor") or hasattr(want, "split_factor")
