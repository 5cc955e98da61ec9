"""Runs a call on DTensors by one of our rules."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from compatpatch import PatchWarning

from ._adapter import as_list, random_region
from ._call import bind, invoke, signature
from ._layout import Rule
from ._moves import arrived, identity, make_writable, move, store
from ._plan import Plan, plan_for
from ._results import reshape_in_place, wrap, wrap_for_bystander
from ._views import view_of_gathered


def run(rule: Rule, op: Any, args: Sequence[Any], kwargs: dict[str, Any], *, replicates: bool = False) -> Any:
    declared = signature(op)
    arguments = bind(declared, args, kwargs)
    plan, tensors = plan_for(rule, op, declared, arguments)
    outs = [kwargs[name] for name in declared.outs]
    rewrite = plan.layout.instead or (plan.layout.otherwise if plan.unshards else None)
    if rewrite:
        results = rewrite(op, {**declared.defaults, **arguments})
    elif declared.reshapes_in_place:
        return reshape_in_place(plan, arguments)
    elif declared.is_view and plan.moved:
        return view_of_gathered(plan.targets[0].placements, op, args, kwargs)
    else:
        if plan.unshards and replicates:
            message = f"compatpatch: {op} gathers its sharded inputs: each rank holds the whole of them."
            warnings.warn(message, PatchWarning, stacklevel=1)  # from one place, so once for each operator
        results = _compute(plan, arguments, tensors, outs)
    return _deliver(op, as_list(results), outs) if outs else results


def _compute(plan: Plan, arguments: dict[str, Any], tensors: Sequence[Any], outs: Sequence[Any]) -> Any:
    op, declared = plan.call.op, plan.call.signature
    in_place = declared.returns_first
    if plan.is_bystander:
        return tensors[0] if in_place else wrap_for_bystander(plan, arguments, tensors[0].device)

    local_tensors = [arrived(getattr(x, "_local_tensor", x)) for x in tensors]
    for i in plan.stored:
        if not isinstance(tensors[i], DTensor):
            raise RuntimeError(f"{op} cannot write a distributed result into a plain tensor. Make that a DTensor.")
    for i in plan.moved:
        local_tensors[i] = move(local_tensors[i], plan.sources[i], plan.targets[i].placements)
    for i in plan.stored:
        if tensors[i]._is_view():
            make_writable(tensors[i])

    local = _with_tensors(arguments, plan.slots, local_tensors)
    for name, (shape, labels) in plan.layout.sizes.items():
        local[name] = plan.local_shape(shape, labels, local_tensors)
    scratch = {name: getattr(x, "_local_tensor", x).new_empty(0) for name, x in zip(declared.outs, outs)}

    results = _without_data(plan, arguments, scratch, local_tensors) if plan.is_thin else None
    if results is None:
        results = (_draw if declared.is_random else _invoke)(plan, {**local, **scratch})

    for i in plan.stored:
        store(tensors[i], local_tensors[i], plan.targets[i])
    return tensors[0] if in_place else results if results is None else wrap(plan, arguments, results)


def _with_tensors(arguments: dict[str, Any], slots: Sequence[tuple[str, int | None]], tensors: Any) -> dict[str, Any]:
    replaced = dict(arguments)
    for (name, index), tensor in zip(slots, tensors):
        if index is None:
            replaced[name] = tensor
        else:
            if replaced[name] is arguments[name]:
                replaced[name] = list(arguments[name])
            replaced[name][index] = tensor
    return replaced


def _invoke(plan: Plan, local: dict[str, Any]) -> Any:
    op, kernel = plan.call.op, plan.layout.kernel
    return kernel(op, {**plan.call.signature.defaults, **local}) if kernel else invoke(op, local)


def _draw(plan: Plan, local: dict[str, Any]) -> Any:
    with random_region(plan.targets[0]):
        return _invoke(plan, local)


def _without_data(plan: Plan, arguments: dict[str, Any], scratch: dict[str, Any], local_tensors: Sequence[Any]) -> Any:
    """The results of a rank with an empty piece, or None if it takes the kernel to tell.

    Many kernels reject an empty tensor, and a rank that raises alone leaves the others waiting.
    """
    layout = plan.layout
    empty = {label for label in plan.labels if plan.extent(label, local_tensors) == 0}
    has_addend = layout.addends and all(map(plan.choices.reduces, empty))
    if not empty or layout.accepts_empty or has_addend:
        return None
    if not layout.reduce and not all(empty.intersection(labels) for labels in layout.outputs if labels):
        return None
    wholes = plan.on_meta({**arguments, **scratch})
    if wholes is None:
        return None

    def piece(index: int, whole: Any) -> Any:
        if not isinstance(whole, torch.Tensor):
            return whole
        shape = plan.local_shape(whole.shape, plan.choices.output_labels(index), local_tensors)
        return local_tensors[0].new_full(shape, identity(plan.choices.reduction(index), whole.dtype), dtype=whole.dtype)

    pieces = [piece(index, whole) for index, whole in enumerate(as_list(wholes))]
    return type(wholes)(pieces) if isinstance(wholes, (list, tuple)) else pieces[0]


def _deliver(op: Any, results: Sequence[Any], outs: Sequence[Any]) -> Any:
    for result, out in zip(results, outs):
        if not isinstance(out, DTensor) or out.shape != result.shape:
            raise RuntimeError(f"{op}: `out` must be a DTensor of shape {list(result.shape)}. It cannot be resized.")
        make_writable(out)
        store(out, result._local_tensor, result._spec)
    return outs[0] if len(outs) == 1 else tuple(outs)
