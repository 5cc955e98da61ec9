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

RELEASE = tuple(int(number) for number in torch.__version__.split(".")[:2])
_AS_SHARD_ORDER = "use_strided_shard_as_shard_order"
_TYPES_OF_NUMBERS = torch.bool, torch.int64, torch.float64, torch.complex128
_NATIVE_MODULES = ("torch.distributed.tensor._ops", "torch.distributed._tensor.ops")


class NativePlan(NamedTuple):
    inputs: dict[int, tuple[Any, ...]]
    """The placements that the positional tensors are brought to, by their order."""
    outputs: list[tuple[Any, ...] | None]


def read_plan(schema: Any, sharding: Any) -> NativePlan:
    wanted = _specs_in(sharding.redistribute_schema) if sharding.needs_redistribute else []
    # As in torch's dispatcher, an input stays as it is if it compares equal, which a strided shard may to a plain one.
    pairs = [(tuple(given.placements), tuple(spec.placements)) for given, spec in zip(_specs_in(schema), wanted)]
    return NativePlan(
        {index: target for index, (source, target) in enumerate(pairs) if source != target},
        [spec and tuple(spec.placements) for spec in _outputs_of(sharding)],
    )


def keep_strided(schema: Any, sharding: Any) -> None:
    """Where an input is a strided shard and stays one, call the output's shard strided too. Old releases do not."""
    inputs, outputs = _specs_in(schema), _outputs_of(sharding)
    if sharding.needs_redistribute or not any(is_strided(p) for spec in inputs for p in spec.placements):
        return

    def relabelled(index: int, spec: Any) -> Any:
        like = inputs[index if schema.op.name().startswith("aten::_foreach") else 0]
        if spec is None or spec.mesh != like.mesh:
            return spec
        pairs = zip(like.placements, spec.placements)
        placements = [sharded_like(a, b.dim) if is_strided(a) and type(b) is Shard else b for a, b in pairs]
        return spec if all(map(same, placements, spec.placements)) else make_spec(like, placements, *spec.tensor_meta)

    specs = [relabelled(index, spec) for index, spec in enumerate(outputs)]
    if specs:
        sharding.output_spec = type(outputs)(specs) if outputs is sharding.output_spec else specs[0]


def is_unstable(schema: Any, sharding: Any) -> bool:
    """Whether the plan's moves, though right for this call on this rank, may go wrong for another."""
    return bool(read_plan(schema, sharding).inputs) and (_has_ambiguous_key(schema) or _depends_on_hashes(schema))


def _depends_on_hashes(schema: Any) -> bool:
    """A derived rule breaks ties in the order of a set, and a Partial hashes a string, differently in each process."""
    return not has_rule(schema.op) and any(p.is_partial() for spec in _specs_in(schema) for p in spec.placements)


def _has_ambiguous_key(schema: Any) -> bool:
    """Whether torch would reuse the plan for a call that has a number where this one has a tensor, or the reverse.

    The cache of 2.9 forgets where a number stands. Later ones take a number for a tensor of no dimensions.
    """

    def passes_for_a_number(value: Any) -> bool:
        if not isinstance(value, DTensorSpec):
            return isinstance(value, (int, float, complex))
        return value.ndim == 0 and value.tensor_meta.dtype in _TYPES_OF_NUMBERS and value.is_replicated()

    arguments = zip(schema.op._schema.arguments, schema.args_schema)
    has_number = any(str(argument.type) == "Tensor" and passes_for_a_number(value) for argument, value in arguments)
    return RELEASE >= (2, 9) and has_number


def has_plain_inputs(schema: Any) -> bool:
    """Whether each input is replicated, or split into equal blocks of more than one element."""

    def is_plain(spec: Any) -> bool:
        ranks = dict.fromkeys(range(spec.ndim), 1)
        for placement, size in zip(spec.placements, spec.mesh.shape):
            if type(placement) is Shard:
                ranks[placement.dim] *= size
            elif not placement.is_replicate():
                return False
        return all(n == 1 or (spec.shape[dim] % n == 0 and spec.shape[dim] > n) for dim, n in ranks.items())

    return all(map(is_plain, _specs_in(schema)))


def is_plain_plan(sharding: Any) -> bool:
    """Whether the plan moves nothing, and leaves nothing pending but a sum."""
    pending = {reduction_of(p) for spec in _outputs_of(sharding) if spec for p in spec.placements if p.is_partial()}
    return not sharding.needs_redistribute and pending <= {"sum"}


def _specs_in(schema: Any) -> list[Any]:
    return [x for value in schema.args_schema for x in as_list(value) if isinstance(x, DTensorSpec)]


def _outputs_of(sharding: Any) -> Any:
    return [] if sharding.output_spec is None else as_list(sharding.output_spec)


def as_list(value: Any) -> Sequence[Any]:
    return value if isinstance(value, (list, tuple)) else [value]


def is_sharded(placement: Any) -> bool:
    return hasattr(placement, "dim")  # `_StridedShard` is not a `Shard` on every release


def is_strided(placement: Any) -> bool:
    return hasattr(placement, "split_factor")


def flattens_by_strides(spec: Any) -> bool:
    """Whether torch can keep an inner dimension split in a view. It cannot if a strided shard is FSDP's."""
    return RELEASE >= (2, 12) and not getattr(spec, _AS_SHARD_ORDER, True)


def same(a: Any, b: Any) -> bool:
    """Before 2.10 a strided shard equals a plain one. An embedding's Partial differs from itself while it masks."""
    return a is b or (a == b and is_strided(a) == is_strided(b))


def same_spec(a: Any, b: Any) -> bool:
    return a == b and all(map(same, a.placements, b.placements))


def sharded_like(placement: Any, dim: int) -> Any:
    if is_strided(placement):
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
    strided = all(any(map(is_strided, group)) for group in (placements, like.placements))
    meaning = {_AS_SHARD_ORDER: getattr(like, _AS_SHARD_ORDER)} if strided and hasattr(like, _AS_SHARD_ORDER) else {}
    return DTensorSpec(like.mesh, tuple(placements), meta, **meaning)


def _registered(op: Any) -> list[Any]:
    tables = [getattr(propagator(), name, {}) for name in RULE_TABLES]
    return [table[op] for table in tables if op in table]


def has_rule(op: Any) -> bool:
    """Whether torch or the user has registered a rule."""
    return bool(_registered(op))


def has_handler(op: Any) -> bool:
    """Whether torch deals with the operator without a rule, even if one of our handlers stands before its own."""
    handler = dispatcher()._custom_op_handlers.get(op)
    handler = next(iter(getattr(handler, "args", ())), handler)
    return op is torch.ops.aten._local_scalar_dense.default or _module_of(handler).startswith("torch.")


def has_foreign_rule(op: Any) -> bool:
    """Whether the user, a library or a vendor has registered a rule, and torch does not prefer one of its own."""
    return any(not _module_of(rule).startswith(_NATIVE_MODULES) for rule in _registered(op)[:1]) and not has_handler(op)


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
