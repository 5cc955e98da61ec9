"""Brings a local tensor from one set of placements to another."""

from __future__ import annotations

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import DTensor, _redistribute, _utils
from torch.distributed.tensor._dtensor_spec import DTensorSpec

from . import IMPLICIT_MOVE
from .placements import ORDINARY, REPLICATE, is_strided, memory_order, placed, reduction_of, same, same_spec, writable

_NEUTRAL: dict[str | None, int] = {"sum": 0, "product": 1}


def local_of(tensor: Tensor) -> Tensor:
    """This rank's data, once the collective that fills it has finished. Some operators would not wait by themselves."""
    if type(tensor) is Tensor:
        return tensor
    local = tensor._local_tensor if isinstance(tensor, DTensor) else tensor
    return local.trigger_wait() if type(local) is AsyncCollectiveTensor else local


def is_float8(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1


def redistribute(local: Tensor, source: DTensorSpec, target: DTensorSpec) -> Tensor:
    """Unlike in torch, any value can become Partial, and does so exactly: one rank keeps all of it."""
    pairs = list(zip(source.placements, target.placements))
    new = [i for i, (have, want) in enumerate(pairs) if want.is_partial() and not same(have, want)]
    if not new:
        return _move(local, source, target)
    between = placed(source, [REPLICATE if i in new else want for i, (_, want) in enumerate(pairs)])
    local = _move(local, source, between)
    if any(reduction_of(target.placements[i]) not in ORDINARY for i in new):
        return _move(local, between, target)
    for i in new:
        neutral = _NEUTRAL.get(reduction_of(target.placements[i]))
        if neutral is not None and source.mesh.get_coordinate()[i]:
            local = torch.full_like(local, neutral)
    return local


def redistribute_for(op: OpOverload, local: Tensor, source: DTensorSpec, target: DTensorSpec) -> Tensor:
    """For an operator's input, which a program can forbid. A transposed one stays so, as kernels ask."""
    if "ExplicitRedistributionContext" in _utils.__dict__:
        _utils.ExplicitRedistributionContext.observe_redistribution(source, target, IMPLICIT_MOVE.format(op))
    local, order = redistribute(local, source, target), memory_order(source)
    return local if order is None else dense(local, order)


def dense(local: Tensor, order: list[int]) -> Tensor:
    """The tensor without gaps, and with its dimensions in this order in memory."""
    if order == sorted(order):
        return local.contiguous()
    return local.permute(order).contiguous().permute([order.index(dim) for dim in range(len(order))])


def _move(local: Tensor, source: DTensorSpec, target: DTensorSpec) -> Tensor:
    if same_spec(source, target):
        return local
    for i, (have, want) in enumerate(zip(source.placements, target.placements)):
        if (is_strided(have) or is_strided(want)) and not same(have, want) and REPLICATE not in (have, want):
            # torch may skip such a step, or refuse it.
            detour = placed(source, [*source.placements[:i], *[REPLICATE] * (source.mesh.ndim - i)])
            return _move(_move(local, source, detour), detour, target)
    local = local_of(local).resolve_conj().contiguous()
    as_bytes = is_float8(local.dtype) and not any(map(reduction_of, source.placements))  # not every backend sends it
    moved = _redistribute.redistribute_local_tensor(local.view(torch.uint8) if as_bytes else local, source, target)
    moved = local_of(moved).contiguous()
    return moved.view(local.dtype) if as_bytes else moved


def store(target: DTensor, local: Tensor, source: DTensorSpec) -> None:
    """Write a value into a DTensor, which keeps its placements unless they cannot hold it."""
    kept = writable(target.placements)
    spec = target._spec if kept == tuple(target.placements) else placed(target._spec, kept)
    target._local_tensor.copy_(redistribute(local, source, spec))
    target._spec = spec


def identity(reduce: str | None, dtype: torch.dtype) -> float:
    """What a rank with an empty shard contributes to a reduction."""
    if reduce not in ("max", "min"):
        return _NEUTRAL.get(reduce, 0)
    if dtype == torch.bool:
        return reduce == "min"
    if dtype.is_floating_point:
        return torch.inf if reduce == "min" else -torch.inf
    return torch.iinfo(dtype).max if reduce == "min" else torch.iinfo(dtype).min
