"""The tensors among an operator's arguments, and moving them between layouts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor._redistribute import redistribute_local_tensor

from ..dtensor._internals import dispatcher

Call = dict[str, Any]
"""An operator's arguments by name. The dispatcher leaves out those that have their default value."""

_names: dict[Any, list[str]] = {}


def bind(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
    if op not in _names:
        _names[op] = [argument.name for argument in op._schema.arguments]
    return dict(zip(_names[op], args), **kwargs)


def tensors(call: Call) -> Iterator[tuple[str, Any]]:
    for name, value in call.items():
        for item in value if isinstance(value, (list, tuple)) else (value,):
            if isinstance(item, torch.Tensor):
                yield name, item


def map_tensors(function: Callable[[Any], Any], call: Call) -> Call:
    """Replace the tensors, in the order of `tensors`. Lists become tuples."""

    def visit(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return function(value)
        return tuple(map(visit, value)) if isinstance(value, (list, tuple)) else value

    return {name: visit(value) for name, value in call.items()}


def common_mesh(op: Any, call: Call, takes_plain_tensors: bool = False) -> Any:
    mesh = next(tensor.device_mesh for _, tensor in tensors(call) if isinstance(tensor, DTensor))
    for name, tensor in tensors(call):
        if isinstance(tensor, DTensor):
            if tensor.device_mesh != mesh:
                raise ValueError(f"{op}: `{name}` is on {tensor.device_mesh}, and an earlier argument is on {mesh}.")
        elif not (takes_plain_tensors or tensor.numel() <= 1 or dispatcher()._allow_implicit_replication):
            raise RuntimeError(f"{op}: got mixed torch.Tensor and DTensor. Make `{name}` a DTensor too.")
    return mesh


def spec_of(tensor: Any, mesh: Any) -> Any:
    """A plain tensor counts as replicated."""
    if isinstance(tensor, DTensor):
        return tensor._spec
    meta = TensorMeta(tensor.shape, tensor.stride(), tensor.dtype)
    return DTensorSpec(mesh, (Replicate(),) * mesh.ndim, tensor_meta=meta)


def local_of(tensor: Any) -> Any:
    return tensor._local_tensor if isinstance(tensor, DTensor) else tensor


def placed(spec: Any, placements: tuple[Placement, ...]) -> Any:
    return DTensorSpec(spec.mesh, placements, tensor_meta=spec.tensor_meta)


def same_layout(one: Any, other: Any) -> bool:
    def layout(spec: Any) -> object:
        # The types, because old releases hold a strided shard equal to a plain one. The order came with torch 2.10.
        return [(type(placement), placement) for placement in spec.placements], getattr(spec, "shard_order", None)

    return one is other or layout(one) == layout(other)


def move(local: Any, source: Any, target: Any) -> Any:
    """This rank's part of a tensor that lies as `source` says, were it to lie as `target` says."""
    if same_layout(source, target):
        return local
    whole = placed(source, (Replicate(),) * source.mesh.ndim)
    if any(map(_is_strided, (*source.placements, *target.placements))) and not same_layout(source, whole):
        return move(redistribute_local_tensor(local, source, whole), whole, target)  # the direct way may be skipped
    return redistribute_local_tensor(local, source, target)


def _is_strided(placement: Placement) -> bool:
    return isinstance(placement, Shard) and type(placement) is not Shard
