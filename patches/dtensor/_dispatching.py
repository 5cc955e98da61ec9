"""Runs an operator on DTensors that stand anywhere in the call: in keywords, in lists, or both."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.distributed.tensor import DTensor
from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

from ._internals import dispatcher, is_tracing, propagator
from ._local import local_of, move, nothing_of, spec_of
from ._planning import Plan, make_plan
from ._registration import is_static
from ._strategies import leaves

_CACHED_PLANS = 4096


def dispatch(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    tensors = [leaf for leaf in leaves([*args, *kwargs.values()]) if isinstance(leaf, torch.Tensor)]
    mesh = next(tensor.device_mesh for tensor in tensors if isinstance(tensor, DTensor))
    _require_no_plain_tensor(op, tensors)
    specs = [spec_of(tensor, mesh) for tensor in tensors]
    plan = plan_for(op, *_substitute(args, kwargs, iter(specs)))

    if mesh.get_coordinate() is None:  # this rank holds no part of the tensors
        result = _map_leaves(lambda x: nothing_of(x) if isinstance(x, torch.Tensor) else None, plan.fake_result)
    else:
        own = list(map(local_of, tensors))
        moved = list(map(move, own, specs, plan.inputs))
        local_args, local_kwargs = _substitute(args, kwargs, iter(moved))
        result = op(*local_args, **local_kwargs)
        if plan.trusts_keywords and not is_tracing():
            _check_shapes(op, result, plan)
        for index, afterwards in plan.written.items():
            written = move(moved[index], afterwards, specs[index])
            if written is not own[index]:
                own[index].copy_(written)

    def wrap(index: int, local: Any) -> Any:
        if index in plan.returned:
            return tensors[plan.returned[index]]
        return dispatcher().wrap(local, plan.outputs[index])

    indices = iter(range(len(plan.outputs)))
    return _map_leaves(lambda local: wrap(next(indices), local), result)


class _Call:
    """A call as a cache key. The strategy may have looked at any argument, so nearly all count."""

    def __init__(self, op: Any, strategy: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.arguments = op, strategy, args, kwargs
        values: dict[int | str, Any] = dict([*enumerate(args), *kwargs.items()])
        if op._schema.is_mutable:  # an optimiser's floats change at every step
            values = {k: float if isinstance(v, float) and not is_static(op, k) else v for k, v in values.items()}
        self._key = op, id(strategy), tuple(values), _frozen(list(values.values()))
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Call) and self._key == other._key


def _frozen(value: Any) -> Any:
    # With the type, as 1, 1.0 and True are equal but give results of different dtypes.
    return tuple(map(_frozen, value)) if isinstance(value, (list, tuple)) else (type(value), value)


@functools.lru_cache(_CACHED_PLANS)
def cached_plan(call: _Call) -> Plan:
    return make_plan(*call.arguments)


def plan_for(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Plan:
    """The plan of a call whose tensors have been replaced with their specs."""
    strategy = propagator().op_strategy_funcs.get(op)
    if strategy is None:
        raise NotImplementedError(f"Operator {op} does not have a sharding strategy registered.")
    if is_tracing():
        return make_plan(op, strategy, args, kwargs)  # a traced call may have symbolic sizes
    return cached_plan(_Call(op, strategy, args, kwargs))


def _check_shapes(op: Any, result: Any, plan: Plan) -> None:
    for local, spec in zip(leaves([result]), plan.outputs):
        if spec and local.shape != compute_local_shape_and_global_offset(spec.shape, spec.mesh, spec.placements)[0]:
            raise RuntimeError(f"The strategy of {op} must place its keyword tensors: as they are, they do not fit.")


def _require_no_plain_tensor(op: Any, tensors: list[Any]) -> None:
    is_mixed = any(not isinstance(tensor, DTensor) and tensor.numel() != 1 for tensor in tensors)
    if is_mixed and not dispatcher()._allow_implicit_replication:
        raise RuntimeError(f"{op}: got mixed torch.Tensor and DTensor. Make every tensor a DTensor first.")


def _substitute(args: Any, kwargs: dict[str, Any], values: Iterator[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Put the values in place of the call's tensors."""

    def substitute(leaf: Any) -> Any:
        return next(values) if isinstance(leaf, torch.Tensor) else leaf

    return _map_leaves(substitute, tuple(args)), {k: _map_leaves(substitute, v) for k, v in kwargs.items()}


def _map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        mapped = [_map_leaves(function, item) for item in value]
        return mapped if isinstance(value, list) else tuple(mapped)
    return function(value)
