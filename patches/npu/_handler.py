"""Runs an operator on DTensors from a rule that lists the ways to split it.

The operators are handled here, not by torch's sharding propagator, because they need what it cannot give on every
release: tensors in keywords, arguments rewritten for the local shard, and shapes that do not come from torch_npu's
meta kernels, some of which are wrong or missing.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch._prims_common import make_contiguous_strides_for
from torch.distributed.tensor import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta

from ..dtensor._internals import dispatcher
from ..dtensor._local import local_of, move, nothing_of, placed, same_layout, spec_of
from ._plan import PLACEHOLDER, Cut, Operand, Split, choose, result_placement, span

Call = dict[str, Any]
"""An operator's arguments by name. The dispatcher leaves out those that have their default value."""

_argument_names: dict[Any, list[str]] = {}
_MOST_SHARES = 1024
_shares: dict[Hashable, Share] = {}
forget_shares = _shares.clear


def bind(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
    if op not in _argument_names:
        _argument_names[op] = [argument.name for argument in op._schema.arguments]
    return dict(zip(_argument_names[op], args), **kwargs)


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


class Share:
    """This rank's part in a call. It is worked out once, and kept for calls that look the same."""

    def __init__(self, rule: Rule, op: Any, call: Call) -> None:
        self._op = op
        self.mesh = common_mesh(op, call, rule.takes_plain_tensors)
        self.position = self.mesh.get_coordinate()
        named = [(name, spec_of(tensor, self.mesh)) for name, tensor in tensors(call)]
        operands = [Operand(name, spec.shape, spec.tensor_meta.dtype.itemsize, spec.placements) for name, spec in named]
        self.plan = choose(rule.splits(op, call), operands, self.mesh.shape)
        moves = [(spec, placed(spec, target)) for (_, spec), target in zip(named, self.plan.placements)]
        self._moves = [None if same_layout(*pair) else pair for pair in moves]
        self._result_specs: dict[int, tuple[Any, Any]] = {}

    def span(self, name: str, size: int) -> tuple[int, int]:
        """Which of `size` things fall to this rank under the split of that name."""
        along = self.plan.mesh_dims(name)
        return span(size, [self.mesh.size(dim) for dim in along], [self.position[dim] for dim in along])

    def local_arguments(self, call: Call) -> Call:
        moves = iter(self._moves)
        return map_tensors(lambda x: move(local_of(x), *pair) if (pair := next(moves)) else local_of(x), call)

    def wrap(self, index: int, local: Any) -> Any:
        if not isinstance(local, torch.Tensor):
            return local
        shape, spec = self._result_specs.get(index, (None, None))
        if local.shape != shape:  # it can depend on the data, as the rows of a group do
            spec = self._result_spec(index, local)
            if all(type(size) is int for size in local.shape):
                self._result_specs[index] = local.shape, spec
        local = nothing_of(local) if self.position is None else local.contiguous()
        return DTensor(local, spec, requires_grad=local.requires_grad)

    def _result_spec(self, index: int, local: Any) -> Any:
        splits = (None,) * self.mesh.ndim if local.shape == PLACEHOLDER else self.plan.splits
        if any(chosen and index >= len(chosen.results) for chosen in splits):
            raise NotImplementedError(f"{self._op}: compatpatch does not know how result {index} is sharded.")
        parts = [chosen and chosen.results[index] for chosen in splits]
        shape = list(local.shape)
        for part in parts:
            if isinstance(part, Cut):
                shape[part.dim] = part.size
        meta = TensorMeta(torch.Size(shape), make_contiguous_strides_for(shape), local.dtype)
        return DTensorSpec(self.mesh, tuple(map(result_placement, parts)), tensor_meta=meta)


def _run_unchanged(op: Any, call: Call, local: Call, share: Share) -> Any:
    return op(**local)


class Rule(NamedTuple):
    splits: Callable[[Any, Call], Sequence[Split]]
    """May read the tensors' shapes and types, and the other arguments' values."""
    run: Callable[[Any, Call, Call, Share], Any] = _run_unchanged
    """Computes this rank's results, given the call and its local arguments."""
    takes_plain_tensors: bool = False
    """Whether an ordinary tensor among the DTensors counts as replicated, which torch otherwise refuses."""

    def __call__(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        call = bind(op, args, kwargs)
        share = self._share(op, call)
        if share.position is None:  # outside the mesh, only the shapes are wanted
            results = op(**map_tensors(lambda x: torch.empty(x.shape, dtype=x.dtype, device="meta"), call))
        else:
            results = self.run(op, call, share.local_arguments(call), share)
        if isinstance(results, (list, tuple)):
            return type(results)([share.wrap(index, local) for index, local in enumerate(results)])
        return share.wrap(0, results)

    def _share(self, op: Any, call: Call) -> Share:
        key = op, *map_tensors(_describe, call).items()
        try:
            share = _shares.get(key)
        except TypeError:  # symbolic sizes have no hash
            return Share(self, op, call)
        if share is None:
            if len(_shares) >= _MOST_SHARES:
                forget_shares()
            share = _shares[key] = Share(self, op, call)
        return share


def _describe(tensor: Any) -> Hashable:
    if isinstance(tensor, DTensor):
        return tensor._spec
    return tensor.shape, tensor.dtype, dispatcher()._allow_implicit_replication
