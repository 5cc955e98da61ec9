"""`npu_apply_adam_w`, which updates the tensors in its `out=` list in place."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from torch.distributed.tensor import DTensor

from ..dtensor._local import local_of, move, same_layout, spec_of
from ._handler import bind, common_mesh


def _update(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Work where the parameter lies. State that lies otherwise is brought there, and copied back."""
    call = bind(op, args, kwargs)
    mesh = common_mesh(op, call)
    out, maximum = list(call["out"]), call["max_grad_norm"]
    state = [*out, maximum] if call["amsgrad"] and maximum is not None else out
    _validate(op, call["grad"], out, state)
    if mesh.get_coordinate() is None:
        return tuple(out)

    layout = out[0]._spec
    parts = [move(tensor._local_tensor, tensor._spec, layout) for tensor in state]
    grad = move(local_of(call["grad"]), spec_of(call["grad"], mesh), layout)
    if grad.numel():
        op(**{**call, "grad": grad, "max_grad_norm": parts[3] if parts[3:] else None, "out": parts[:3]})
    for tensor, part in zip(state, parts):
        if not same_layout(tensor._spec, layout):
            tensor._local_tensor.copy_(move(part, layout, tensor._spec))
    return tuple(out)


def _validate(op: Any, grad: Any, out: Sequence[Any], state: Sequence[Any]) -> None:
    if len(out) != 3:
        raise ValueError(f"{op}: `out` must hold the parameter and its two moments, and has {len(out)} tensors.")
    for tensor in state:
        if not isinstance(tensor, DTensor) or any(placement.is_partial() for placement in tensor.placements):
            raise ValueError(f"{op}: the tensors that it updates must be sharded or replicated DTensors.")
        if tensor.shape != grad.shape:
            raise ValueError(f"{op}: cannot update shape {list(tensor.shape)} from a gradient of {list(grad.shape)}.")


ADAM_W = {"npu_apply_adam_w.out": _update}
