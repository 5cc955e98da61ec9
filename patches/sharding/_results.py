"""Makes DTensors of a kernel's local results.

The global shape follows from the local one and the plan, so an operator needs no meta kernel, and the size of its
result may depend on the data.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor
from torch.utils._mode_utils import no_dispatch

from ..dtensor._internals import is_tracing
from ._adapter import as_list, make_spec
from ._plan import Plan

_MOST_SPECS = 1024  # for one plan: a shape that depends on the data may be new each time


def _each_tensor(function: Callable[[int, Any], Any], results: Any) -> Any:
    if isinstance(results, (list, tuple)):
        return type(results)([function(i, x) if isinstance(x, torch.Tensor) else x for i, x in enumerate(results)])
    return function(0, results) if isinstance(results, torch.Tensor) else results


def wrap(plan: Plan, arguments: dict[str, Any], results: Any) -> Any:
    is_view = plan.call.signature.is_view

    def wrap_one(index: int, local: Any) -> Any:
        if local.is_conj() and not is_view:  # the flag would be overlooked on the inner tensor
            local = torch.empty_like(local).copy_(local)
        key = None if is_tracing() else (index, local.shape, local.stride(), local.dtype)
        known = plan.specs.get(key)
        spec, order = known or _describe(plan, arguments, index, local, is_view)
        if not known and key and len(plan.specs) < _MOST_SPECS:
            plan.specs[key] = spec, order
        return DTensor(local if is_view else _dense(local, order), spec, requires_grad=False)

    return _each_tensor(wrap_one, results)


def _describe(plan: Plan, arguments: dict[str, Any], index: int, local: Any, is_view: bool) -> tuple[Any, list[int]]:
    """The spec of an output, and the order of its dimensions in memory.

    torch decides between a view and a copy by the global strides, so they must match the local ones on all ranks.
    """
    like, placements, shape = plan.output(index, local.shape)
    # The strides of a piece with an extent of 0 or 1 do not tell the order of its dimensions.
    wholes = plan.on_meta(arguments) if is_view or plan.is_thin else None
    whole = None if wholes is None else as_list(wholes)[index]
    model = whole if whole is not None and whole.ndim == local.ndim else None if plan.is_thin else local
    order = list(range(local.ndim))
    if model is not None and not model.is_contiguous():
        order.sort(key=lambda dim: -model.stride(dim))
    stride = whole.stride() if is_view and whole is not None else _dense_strides(shape, order)
    return make_spec(like, placements, shape, stride, local.dtype), order


def _dense_strides(shape: Sequence[int], order: Sequence[int]) -> list[int]:
    stride, step = [0] * len(shape), 1
    for dim in reversed(order):
        stride[dim], step = step, step * torch.sym_max(shape[dim], 1)
    return stride


def _dense(local: Any, order: list[int]) -> Any:
    if order == sorted(order):
        return local.contiguous()
    return local.permute(order).contiguous().permute([order.index(dim) for dim in range(len(order))])


def wrap_for_bystander(plan: Plan, arguments: dict[str, Any], device: Any) -> Any:
    """The results on a rank outside the mesh: the right shapes, and no data."""
    wholes = plan.on_meta(arguments)
    if wholes is None and any("Tensor" in str(result.type) for result in plan.call.op._schema.returns):
        raise RuntimeError(f"{plan.call.op}: a rank outside the mesh cannot tell the shape of the result.")

    def wrap_one(index: int, whole: Any) -> Any:
        like, placements, _ = plan.output(index, whole.shape)
        local = torch.zeros((0,) if whole.ndim else (), dtype=whole.dtype, device=device)
        return DTensor(
            local, make_spec(like, placements, whole.shape, whole.stride(), whole.dtype), requires_grad=False
        )

    return _each_tensor(wrap_one, wholes)


def reshape_in_place(plan: Plan, arguments: dict[str, Any]) -> Any:
    """Run `t_`, `unsqueeze_` and their like, which change how a tensor is seen and leave its data alone."""
    op, target = plan.call.op, arguments["self"]
    packet = getattr(torch.ops.aten, plan.call.name.rstrip("_"))
    view = packet(*arguments.values())
    if plan.moved:
        raise RuntimeError(f"{op} cannot keep the placements {target.placements}. Use the operator without `_`.")
    target._local_tensor, target._spec = view._local_tensor, view._spec
    with no_dispatch():
        torch.ops.aten.as_strided_.default(target, view.shape, view.stride())
    return target
