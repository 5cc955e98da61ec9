"""Reductions that gloo lacks or ignores, made of those that it does right. They finish before they return."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.distributed import AllreduceOptions, ReduceOp


def average_by_summing(original: Any) -> Any:
    def allreduce(group: Any, *args: Any, **kwargs: Any) -> Any:
        given = _by_position(args, kwargs)
        asked = _reduction(given)
        if asked is None or asked != ReduceOp.AVG or not _is_gloo(group, given[0][0]):
            return original(group, *args, **kwargs)
        tensors, options = given
        if not all(tensor.is_floating_point() or tensor.is_complex() for tensor in tensors):
            return original(group, *args, **kwargs)
        work = original(group, tensors, _options(type(options), ReduceOp.SUM, options))
        work.wait()
        for tensor in tensors:
            tensor.data.div_(group.size())  # a collective leaves the version counter alone
        return work

    return allreduce


def scatter_the_reduction(original: Any) -> Any:
    def reduce_scatter(group: Any, *args: Any, **kwargs: Any) -> Any:
        given = _by_position(args, kwargs)
        asked = _reduction(given)
        if asked is None or asked == ReduceOp.SUM:
            return original(group, *args, **kwargs)
        outputs, inputs = ([side] if isinstance(side, torch.Tensor) else side for side in given[:2])
        if not _is_gloo(group, outputs[0]):
            return original(group, *args, **kwargs)
        shares = [_shares(group, output, whole) for output, whole in zip(outputs, inputs)]
        for output, parts in zip(outputs, shares):
            op, reduced = asked, torch.cat(parts)
            if asked == ReduceOp.PREMUL_SUM:
                op, reduced = ReduceOp.SUM, reduced * asked.__getstate__()[1]
            group.allreduce([reduced], _options(AllreduceOptions, op, given[2])).wait()
            output.data.copy_(reduced.split([len(part) for part in parts])[group.rank()].view(output.shape))
        return _finished(outputs)

    return reduce_scatter


def _shares(group: Any, output: torch.Tensor, whole: Any) -> list[torch.Tensor]:
    """Each rank's part of the input, flat. The input is one tensor, or a list with one for each rank."""
    if isinstance(whole, torch.Tensor):
        if output.numel() * group.size() != whole.numel():
            raise ValueError(f"Cannot scatter {whole.numel()} values to {group.size()} ranks of {output.numel()}.")
        whole = whole.reshape(group.size(), output.numel())
    elif len(whole) != group.size() or whole[group.rank()].numel() != output.numel():
        raise ValueError(f"The list must have a tensor for each of {group.size()} ranks, of the size of its output.")
    return [part.detach().flatten() for part in whole]


def _by_position(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """The outputs, the inputs, then the options. The tensors' keywords differ between methods and releases."""
    if not kwargs:
        return args
    return *args, *(kwargs[name] for name in sorted(kwargs, key=lambda name: (name == "opts", "output" not in name)))


def _reduction(args: tuple[Any, ...]) -> Any:
    return getattr(args[-1], "reduceOp", None) if args else None


def _is_gloo(group: Any, tensor: torch.Tensor) -> bool:
    device = torch.device(tensor.device.type)
    return device in group._device_types and group._get_backend(device).name() == "gloo"


def _options(kind: Any, op: Any, like: Any) -> Any:
    options = kind()
    options.reduceOp, options.timeout = op, like.timeout
    return options


def _finished(result: list[torch.Tensor]) -> Any:
    future = torch.futures.Future()
    future.set_result(result)
    return torch._C._distributed_c10d._create_work_from_future(future)


def functional_kernels() -> Any:
    """The functional collectives reach gloo from C++. Returns the library that holds their new CPU kernels."""
    library = torch.library.Library("_c10d_functional", "IMPL")
    for name in ("reduce_scatter_tensor", "reduce_scatter_tensor_coalesced"):
        library.impl(name, functools.partial(_reduce_scatter, getattr(torch.ops._c10d_functional, name).default), "CPU")
    return library


def _reduce_scatter(operator: Any, inputs: Any, reduce_op: str, group_size: int, group_name: str) -> Any:
    group = torch.distributed.distributed_c10d._resolve_process_group(group_name)
    wholes = [inputs] if isinstance(inputs, torch.Tensor) else inputs
    if reduce_op == "sum" or not _is_gloo(group, wholes[0]):
        torchs_own = torch._C.DispatchKey.CompositeExplicitAutograd
        return operator._op_dk(torchs_own, inputs, reduce_op, group_size, group_name)
    parts = [whole.new_empty(len(whole) // group_size, *whole.shape[1:]) for whole in wholes]
    for part, whole in zip(parts, wholes):
        torch.distributed.reduce_scatter_tensor(part, whole, getattr(ReduceOp, reduce_op.upper()), group)
    return parts[0] if isinstance(inputs, torch.Tensor) else parts
