"""Runs an operator on DTensors from a rule that lists the ways to split it.

The operators are handled here, not by torch's sharding propagator, because they need what it cannot give on every
release: tensors in keywords, arguments rewritten for the local shard, and shapes that do not come from torch_npu's
meta kernels, some of which are wrong or missing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import DTensor, Placement, Replicate
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor._redistribute import redistribute_local_tensor

from ..dtensor._internals import dispatcher
from ._plan import PLACEHOLDER, Cut, Operand, Plan, Split, choose, result_placement, span

Call = dict[str, Any]
"""An operator's arguments by name. The dispatcher leaves out those that have their default value."""


class Share(NamedTuple):
    """This rank's part in a call."""

    call: Call
    mesh: Any
    plan: Plan

    def span(self, name: str, size: int) -> tuple[int, int]:
        """Which of `size` things fall to this rank under the split of that name."""
        along, position = self.plan.mesh_dims(name), self.mesh.get_coordinate()
        return span(size, [self.mesh.size(dim) for dim in along], [position[dim] for dim in along])


def run_unchanged(op: Any, local: Call, share: Share) -> Any:
    return op(**local)


class Rule(NamedTuple):
    splits: Callable[[Any, Call], Sequence[Split]]
    run: Callable[[Any, Call, Share], Any] = run_unchanged
    """Computes this rank's results from its local arguments."""
    takes_plain_tensors: bool = False
    """Whether an ordinary tensor among the DTensors counts as replicated, which torch otherwise refuses."""

    def __call__(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        call = bind(op, args, kwargs)
        mesh = common_mesh(op, call, self.takes_plain_tensors)
        operands = tuple(
            Operand(name, tuple(tensor.shape), tensor.dtype.itemsize, placements_of(tensor, mesh))
            for name, tensor in tensors(call)
        )
        plan = choose(tuple(self.splits(op, call)), operands, tuple(mesh.shape))
        if mesh.get_coordinate() is None:
            return _wrap(op, op(**_replace_tensors(call, _on_meta)), mesh, plan)
        targets = iter(plan.placements)
        local = _replace_tensors(call, lambda tensor: local_part(tensor, spec_of(tensor, mesh, next(targets))))
        return _wrap(op, self.run(op, local, Share(call, mesh, plan)), mesh, plan)


def bind(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
    return {**{argument.name: value for argument, value in zip(op._schema.arguments, args)}, **kwargs}


def tensors(call: Call) -> Iterator[tuple[str, Any]]:
    for name, value in call.items():
        for item in value if isinstance(value, (list, tuple)) else (value,):
            if isinstance(item, torch.Tensor):
                yield name, item


def _replace_tensors(call: Call, replace: Callable[[Any], Any]) -> Call:
    def visit(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return [visit(item) for item in value]
        return replace(value) if isinstance(value, torch.Tensor) else value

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


def placements_of(tensor: Any, mesh: Any) -> tuple[Placement, ...]:
    return tuple(tensor.placements) if isinstance(tensor, DTensor) else (Replicate(),) * mesh.ndim


def spec_of(tensor: Any, mesh: Any, placements: tuple[Placement, ...]) -> Any:
    return DTensorSpec(mesh, placements, tensor_meta=TensorMeta(tensor.shape, tensor.stride(), tensor.dtype))


def local_part(tensor: Any, target: Any) -> Any:
    """This rank's part of the tensor, were it laid out as `target` says."""
    if isinstance(tensor, DTensor):
        local, current = tensor._local_tensor, tensor._spec
    else:
        local, current = tensor, spec_of(tensor, target.mesh, placements_of(tensor, target.mesh))
    return local if same_layout(current, target) else redistribute_local_tensor(local, current, target)


def same_layout(one: Any, other: Any) -> bool:
    same_order = getattr(one, "shard_order", None) == getattr(other, "shard_order", None)  # since torch 2.10
    return tuple(one.placements) == tuple(other.placements) and same_order


def _on_meta(tensor: Any) -> Any:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")


def _wrap(op: Any, results: Any, mesh: Any, plan: Plan) -> Any:
    def wrap(index: int, local: Any) -> Any:
        if not isinstance(local, torch.Tensor):
            return local
        shape = list(local.shape)
        splits = (None,) * mesh.ndim if local.shape == PLACEHOLDER else plan.splits
        if any(chosen and index >= len(chosen.results) for chosen in splits):
            raise NotImplementedError(f"{op}: compatpatch does not know how result {index} is sharded.")
        parts = [chosen and chosen.results[index] for chosen in splits]
        for part in parts:
            if isinstance(part, Cut):
                shape[part.dim] = part.size
        meta = TensorMeta(torch.Size(shape), torch._prims_common.make_contiguous_strides_for(shape), local.dtype)
        if mesh.get_coordinate() is None:
            local = torch.empty(0, dtype=local.dtype)
        spec = DTensorSpec(mesh, tuple(map(result_placement, parts)), tensor_meta=meta)
        return dispatcher().wrap(local.contiguous(), spec)

    if isinstance(results, (list, tuple)):
        return type(results)(wrap(index, local) for index, local in enumerate(results))
    return wrap(0, results)
