"""Brings a local tensor from one set of placements to another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import _redistribute

from ._adapter import make_spec, reduction_of, same_spec
from ._planner import ORDINARY, REPLICATE

_NEUTRAL = {"sum": 0, "product": 1}


def placed(spec: Any, placements: Sequence[Any]) -> Any:
    return make_spec(spec, placements, *spec.tensor_meta)


def arrived(local: Any) -> Any:
    """The tensor, once the collective that fills it has finished. Some operators would not wait by themselves."""
    return local.trigger_wait() if isinstance(local, AsyncCollectiveTensor) else local


def move(local: Any, source: Any, placements: Sequence[Any]) -> Any:
    """Redistribute. Unlike in torch, any value can become Partial, and does so exactly: one rank keeps all of it."""
    new = [i for i, p in enumerate(placements) if p.is_partial() and p != source.placements[i]]
    target = placed(source, [REPLICATE if i in new else p for i, p in enumerate(placements)])
    if not same_spec(target, source):
        local = _redistribute.redistribute_local_tensor(arrived(local).resolve_conj().contiguous(), source, target)
        local = arrived(local).contiguous()
    for i in new:
        neutral = _NEUTRAL.get(reduction_of(placements[i]))
        if neutral is not None and source.mesh.get_coordinate()[i]:
            local = torch.full_like(local, neutral)
    return local


def writable(placements: Sequence[Any]) -> tuple[Any, ...]:
    """The placements without the pending reductions that cannot hold every value, such as a norm."""
    return tuple(REPLICATE if p.is_partial() and reduction_of(p) not in ORDINARY else p for p in placements)


def store(target: Any, local: Any, source: Any) -> None:
    """Write a value into a DTensor, which keeps its placements unless they cannot hold it."""
    kept = writable(target.placements)
    target._local_tensor.copy_(move(local, source, kept))
    if kept != tuple(target.placements):
        target._spec = placed(target._spec, kept)


def make_writable(x: Any) -> None:
    """Reduce a pending norm where it lies. If `x` is a view, its base is, or it would take a new value for a part."""
    if writable(x.placements) != tuple(x.placements):
        shares_data = hasattr(x._base, "placements") and torch._C._is_alias_of(x._local_tensor, x._base._local_tensor)
        owner = x._base if shares_data else x
        store(owner, owner._local_tensor, owner._spec)
        x._spec = placed(x._spec, writable(x.placements))


def identity(reduce: str, dtype: Any) -> Any:
    """What a rank with an empty shard contributes to a reduction."""
    if reduce not in ("max", "min"):
        return _NEUTRAL.get(reduce, 0)
    if dtype == torch.bool:
        return reduce == "min"
    if dtype.is_floating_point:
        return torch.inf if reduce == "min" else -torch.inf
    return torch.iinfo(dtype).max if reduce == "min" else torch.iinfo(dtype).min
