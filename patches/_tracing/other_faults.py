"""Watches for the faults that are corrected outside the planner: in torch's cache of plans, and in its reductions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.distributed import ProcessGroup, ReduceOp
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor._op_schema import OpInfo, OpSchema
from torch.utils._pytree import tree_map_only, tree_unflatten

from compatpatch import Edits

from .._runtime.cache import SIZE
from .._runtime.call import bind, map_leaves, signature
from .._runtime.hook import see_first
from .._runtime.internals import Args, Kwargs, dispatcher, has_rule, is_tracing, propagator
from ..collectives import GLOO_REDUCTIONS
from ..sharding.corrections.cache_keys import ARGUMENTS
from ..sharding.corrections.gloo_partials import is_gloo
from . import CACHE_KEYS, GLOO_PARTIALS, REPLAYED_SCALARS
from .sample import REDISTRIBUTE, REDUCE_SCATTER
from .watch import Finding, Invocation, Watch

Function = Callable[..., Any]

_STALE_PLAN = Finding("refuted", CACHE_KEYS, "It reuses an unlike call's plan")
_STALE_SCALAR = Finding("refuted", REPLAYED_SCALARS, "It reuses an earlier call's scalar")
_SUMMED = Finding("unknown", GLOO_PARTIALS, "Over gloo it sums, whatever the reduction")


def _watch_cache_keys(edits: Edits, watch: Watch) -> None:
    @functools.lru_cache(SIZE)
    def first_call(key: Hashable) -> list[Any]:
        return []

    def compare_with_the_first(op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
        if has_rule(op) and op not in dispatcher()._custom_op_handlers and not is_tracing():
            with watch.harmlessly(op):
                key = map_leaves(_as_key, {**signature(op).defaults, **bind(signature(op), args, kwargs)})
                forgotten = [key.pop(name, None) for name in ARGUMENTS[op.__name__].split()]
                if not (first := first_call((op, *key.items()))):
                    first.append((forgotten, *tree_map_only(Tensor, _without_data, (args, kwargs))))
                elif first[0][0] != forgotten:
                    watch.report(_STALE_PLAN.of(args), op._name, (op, args, kwargs), earlier=first[0][1:])
        return NotImplemented

    # A forgotten `dtype` is left out: looking at every sum would cost more than all the rest of tracing.
    names = [f"aten::{name.removesuffix('.default')}" for name, forgotten in ARGUMENTS.items() if forgotten != "dtype"]
    see_first(edits, filter(torch._C._dispatch_has_kernel, names), compare_with_the_first)


def _as_key(name: str, value: object) -> object:
    if isinstance(value, Tensor):
        return value._spec if isinstance(value, DTensor) else value.shape
    return None if isinstance(value, torch.Generator) else value


def _without_data(x: Tensor) -> object:
    return x._spec if isinstance(x, DTensor) else torch.empty_like(x, device="meta")


def _watch_scalars(edits: Edits, watch: Watch) -> None:
    with_sizes = propagator().op_to_shape_and_stride_idx

    def report(info: OpInfo, earlier: Args) -> None:
        pairs = zip(info.flat_args_schema, info.local_args)
        flat = [DTensor(x, spec, requires_grad=False) if isinstance(spec, DTensorSpec) else x for spec, x in pairs]
        op, args = info.schema.op, tuple(tree_unflatten(flat, info.args_tree_spec) if info.args_tree_spec else flat)
        earlier = tuple(old if type(now) in (int, float) else now for now, old in zip(info.schema.args_schema, earlier))
        watch.report(
            _STALE_SCALAR.of(args), op._name, (op, args, info.local_kwargs), earlier=(earlier, info.local_kwargs)
        )

    def compare_with_the_plan(redistribute: Function) -> Function:
        def wrapper(op_info: OpInfo, suggested_input_schema: OpSchema, *args: Any, **kwargs: Any) -> Any:
            now, cached = op_info.schema, suggested_input_schema.args_schema
            if [a for a, b in zip(now.args_schema, cached) if type(a) in (int, float) and a != b]:
                with watch.harmlessly(now.op):
                    if now.op not in with_sizes and not is_tracing():
                        report(op_info, cached)
            return redistribute(op_info, suggested_input_schema, *args, **kwargs)

        return wrapper

    edits.wrap(type(dispatcher()), "redistribute_local_args", compare_with_the_plan)


def _watch_gloo(edits: Edits, watch: Watch) -> None:
    def report_unless_a_sum(reduce: Function) -> Function:
        def wrapper(self: Partial, tensor: Tensor, mesh: DeviceMesh, mesh_dim: int, *shard: Any, **named: Any) -> Any:
            is_at_risk = self.reduce_op != "sum" and (shard or named or self.reduce_op == "avg")
            is_ours = watch.running.call and type(watch.running.call[1]) is not OpInfo  # and so not plain torch's
            if is_at_risk and not is_ours and is_gloo(mesh.get_group(mesh_dim), mesh.device_type):
                with watch.harmlessly(REDISTRIBUTE):
                    # A replica over the other dimensions of the mesh, since only this one's reduction is in question.
                    source, target = ([Replicate()] * mesh.ndim for _ in range(2))
                    source[mesh_dim] = Partial(self.reduce_op)
                    target[mesh_dim] = (*shard, *named.values(), Replicate())[0]
                    spec = DTensorSpec(mesh, tuple(source), TensorMeta(tensor.shape, tensor.stride(), tensor.dtype))
                    watch.report(_SUMMED.of(spec), REDISTRIBUTE, (REDISTRIBUTE, (spec, target), {}))
            return reduce(self, tensor, mesh, mesh_dim, *shard, **named)

        return wrapper

    for method in ("_reduce_value", "_reduce_shard_value"):
        edits.wrap(Partial, method, report_unless_a_sum)


def watch_reduce_scatters(edits: Edits, watch: Watch) -> None:
    """FSDP2 averages its gradients so."""
    reductions = {name: getattr(ReduceOp, name.upper()) for name in ("avg", "max", "min", "product")}

    def report(group: ProcessGroup, full: Tensor, name: str) -> None:
        def call() -> Invocation:
            meta = TensorMeta(torch.Size([full.numel()]), (1,), full.dtype)
            spec = DTensorSpec(DeviceMesh.from_group(group, "cpu"), (Partial(name),), meta)
            return REDUCE_SCATTER, (DTensor(full.detach().flatten(), spec, requires_grad=False),), {}

        if is_gloo(group, full.device.type):
            watch.report(_SUMMED._replace(patch=GLOO_REDUCTIONS, inputs=(f"Partial({name})",)), REDUCE_SCATTER, call)

    def report_unless_a_sum(reduce_scatter: Function) -> Function:
        def wrapper(group: ProcessGroup, *args: Any, **kwargs: Any) -> Any:
            if len(args) == 3 and not watch.running.call:
                for name, reduction in reductions.items():
                    if getattr(args[2], "reduceOp", ReduceOp.SUM) == reduction:
                        with watch.harmlessly(REDUCE_SCATTER):
                            report(group, args[1], name)
            return reduce_scatter(group, *args, **kwargs)

        return wrapper

    edits.wrap(ProcessGroup, "_reduce_scatter_base", report_unless_a_sum)


WATCHERS = {CACHE_KEYS: _watch_cache_keys, REPLAYED_SCALARS: _watch_scalars, GLOO_PARTIALS: _watch_gloo}
"""Each comes after its patch has applied."""
