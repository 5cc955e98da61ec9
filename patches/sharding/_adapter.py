"""All that the rules need of DTensor's internals, the same on every release."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import Partial, Shard, _random
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta

from ..dtensor._internals import dispatcher, propagator
from . import RULE_TABLES

_NATIVE_MODULES = ("torch.distributed.tensor._ops", "torch.distributed._tensor.ops")


class NativePlan(NamedTuple):
    inputs: dict[int, tuple[Any, ...]]
    """The placements that the positional tensors are brought to, by their order."""
    outputs: list[tuple[Any, ...] | None]


def read_plan(sharding: Any) -> NativePlan:
    moved = sharding.redistribute_schema.args_schema if sharding.needs_redistribute else ()
    specs = [x for value in moved for x in _as_list(value) if isinstance(x, DTensorSpec)]
    outputs = [] if sharding.output_spec is None else _as_list(sharding.output_spec)
    return NativePlan(
        {index: tuple(spec.placements) for index, spec in enumerate(specs)},
        [spec and tuple(spec.placements) for spec in outputs],
    )


def _as_list(value: Any) -> Sequence[Any]:
    return value if isinstance(value, (list, tuple)) else [value]


def is_sharded(placement: Any) -> bool:
    return hasattr(placement, "dim")  # `_StridedShard` is not a `Shard` on every release


def sharded_like(placement: Any, dim: int) -> Any:
    if hasattr(placement, "split_factor"):
        return type(placement)(dim, split_factor=placement.split_factor)
    return Shard(dim)


def reduction_of(placement: Any) -> str:
    """The kind of a Partial placement."""
    if hasattr(placement, "norm_type"):
        return "norm"
    if hasattr(placement, "mask_buffer"):
        return "mask"
    return placement.reduce_op if type(placement) is Partial else "unknown"


def make_spec(like: Any, placements: Sequence[Any], shape: Sequence[int], stride: Sequence[int], dtype: Any) -> Any:
    """A spec on the mesh of `like`, which also tells what a strided shard means where that can be one of two things."""
    meta = TensorMeta(torch.Size(shape), tuple(stride), dtype)
    flag = "use_strided_shard_as_shard_order"
    strided = hasattr(like, flag) and all(
        any(hasattr(p, "split_factor") for p in group) for group in (placements, like.placements)
    )
    return DTensorSpec(like.mesh, tuple(placements), meta, **({flag: getattr(like, flag)} if strided else {}))


def _registered(op: Any) -> list[Any]:
    tables = [getattr(propagator(), name, {}) for name in RULE_TABLES]
    return [table[op] for table in tables if op in table]


def has_rule(op: Any) -> bool:
    """Whether torch or the user has registered a rule."""
    return bool(_registered(op))


def has_handler(op: Any) -> bool:
    """Whether torch deals with the operator without a rule."""
    handler = dispatcher()._custom_op_handlers.get(op)
    return op is torch.ops.aten._local_scalar_dense.default or _module_of(handler).startswith("torch.")


def has_foreign_rule(op: Any) -> bool:
    """Whether the user, a library or a vendor has registered a rule."""
    return any(not _module_of(rule).startswith(_NATIVE_MODULES) for rule in _registered(op))


def _module_of(function: Any) -> str:
    while hasattr(function, "func"):  # a partial, or the record of a single-dimension strategy
        function = function.func
    return getattr(function, "__module__", None) or ""


def can_derive_rule(op: Any) -> bool:
    """Whether torch tries to work a rule out from the operator's decomposition, as recent releases do."""
    deriver = getattr(propagator(), "decomp_strategy", None)
    return deriver is not None and deriver.has_decomp(op)


def adjusts_arguments(op: Any) -> bool:
    """Whether torch rewrites the operator's sizes or dimensions for the local shard."""
    tables = "op_to_shape_and_stride_idx", "op_to_scalar_shape_adjuster", "squeeze_op_to_dims_variant"
    return any(op in getattr(propagator(), name, ()) for name in tables)


def knows_monotony(op: Any) -> bool:
    """Whether torch's rule is of the kind that tells a pending maximum or minimum from a pending sum.

    Only the pointwise ones can be trusted with that: norms, casts and `pinv` keep a maximum pending wrongly.
    """
    return op in getattr(propagator(), "op_single_dim_strategy_funcs", ()) and torch.Tag.pointwise in op.tags


def is_composite(op: Any) -> bool:
    """Whether the operator is defined in terms of others. The decompositions that Python adds do not count."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return torch._C._dispatch_has_kernel(op.name()) and torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


def random_region(spec: Any) -> contextlib.AbstractContextManager[object]:
    """Give each shard its own part of the random stream, as torch does for the random operators that it knows."""
    if not _random._rng_tracker and _random.is_rng_supported_mesh(spec.mesh):
        tracker = _random.OffsetBasedRNGTracker
        by_type = "device_type" in inspect.signature(tracker).parameters  # before 2.7
        _random._rng_tracker = tracker(spec.mesh.device_type if by_type else spec.mesh)
    return _random._rng_tracker._distribute_region(spec) if _random._rng_tracker else contextlib.nullcontext()
