"""The plan for a call: worked out once from its rule, and kept for calls that look the same."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

from ..dtensor._internals import dispatcher, is_tracing
from ._adapter import is_sharded, same, same_spec
from ._call import Call, Operand, Signature, leaves, map_leaves
from ._layout import Layout, Rule
from ._moves import placed
from ._planner import REPLICATE, choices_for
from ._state import expects_constants

_UNKNOWN: Any = object()


class Plan:
    def __init__(self, rule: Rule, call: Call) -> None:
        layouts = rule(call)
        self.call = call
        self.slots = [
            (name, index if isinstance(value, tuple) else None)
            for name, value in call.given.items()
            for index, x in enumerate(value if isinstance(value, tuple) else [value])
            if isinstance(x, Operand)
        ]
        """Where each operand stands: its argument, and its index if that is a list."""
        self.is_batch = not isinstance(layouts, Layout)
        self.parts = [(choices, choices.cheapest()) for choices in map(_on_one_mesh, choices_for(call, layouts))]
        self.choices, self.options = self.parts[0]
        self.layout = self.choices.layout

        targets = {
            x: [choices.input(o, x) for o in options] for choices, options in self.parts for x in choices.operands
        }
        unread = {x for choices, _ in self.parts for x in choices.layout.unread}
        written = {x for choices, _ in self.parts for x in choices.written}
        self.targets = [placed(x.spec, targets.get(x, x.placements)) for x in call.operands]
        self.sources = [
            _as_read(x, target) if x in unread else x.spec for x, target in zip(call.operands, self.targets)
        ]
        self.moved = [i for i, source in enumerate(self.sources) if not same_spec(source, self.targets[i])]
        self.stored = [
            i for i, x in enumerate(call.operands) if x in written and not same_spec(x.spec, self.targets[i])
        ]
        self.unshards = any(
            is_sharded(before) and not same(before, after)
            for x, target in zip(call.operands, self.targets)
            for before, after in zip(x.placements, target.placements)
        )
        self.is_thin = any(choices.smallest_piece(options) <= 1 for choices, options in self.parts)
        self.labels = {option.label for option in self.options} - {None}
        self.is_bystander = not self.is_batch and self.choices.mesh.get_coordinate() is None
        self.specs: dict[Hashable, Any] = {}
        """What `_results` has worked out for the outputs, by their index and their local layout."""
        self._on_meta = _UNKNOWN

    def extent(self, label: Hashable, local_tensors: Sequence[Any]) -> int:
        """How much of a split label this rank has."""
        x, dim = next(iter(self.choices.dims[label].items()))
        return local_tensors[self.call.operands.index(x)].shape[dim]

    def local_shape(self, shape: Sequence[int], labels: Sequence[Any], local_tensors: Sequence[Any]) -> list[int]:
        local = list(shape)
        for dim, label in enumerate(labels):
            if label in self.labels and label in self.layout.even:
                local[dim] //= math.prod(self.choices.ranks(self.options, label))
            elif label in self.labels:
                local[dim] = self.extent(label, local_tensors)
        return local

    def output(self, index: int, local_shape: Sequence[int]) -> tuple[Any, list[Any], list[int]]:
        """The spec of a related input, and the placements and the global shape of an output."""
        choices, options = self.parts[index if self.is_batch else 0]
        shape = list(local_shape)
        for dim, label in enumerate(choices.output_labels(index)):
            ranks = choices.ranks(options, label) if label is not None else []
            if ranks:
                shape[dim] = shape[dim] * math.prod(ranks) if label in choices.layout.even else choices.sizes[label]
        like = next((x for x in choices.operands if any(map(is_sharded, x.placements))), choices.operands[0])
        return like.spec, [choices.output(option, index) for option in options], shape

    def on_meta(self, arguments: dict[str, Any]) -> Any:
        """The results of the whole call without their data, or None if the operator cannot tell them."""

        def hollow(_: str, value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return torch.device("meta") if isinstance(value, torch.device) else value
            return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")

        def reshaped(whole: Any) -> Any:
            shape = None if self.is_batch else self.layout.shape
            return whole if shape is None or list(whole.shape) == shape else whole.new_empty(shape)

        if self._on_meta is _UNKNOWN:
            try:
                with _disable_current_modes():
                    wholes = self.call.op(**map_leaves(hollow, arguments))
                    self._on_meta = tree_map_only(torch.Tensor, reshaped, wholes)
            except Exception:  # no meta kernel, or an invalid call, which the real kernel will report
                self._on_meta = None
        return self._on_meta


def _on_one_mesh(choices: Any) -> Any:
    for x in choices.operands:
        is_number = x.ndim == 0 and all(p.is_replicate() for p in x.placements)
        if x.spec.mesh != choices.mesh and not is_number:
            raise RuntimeError(f"DTensor does not support cross-mesh operations: got {choices.mesh} and {x.spec.mesh}.")
        if x.spec.mesh != choices.mesh:
            x.spec = DTensorSpec(choices.mesh, (REPLICATE,) * choices.mesh.ndim, x.spec.tensor_meta)
            x.placements = x.spec.placements
    return choices


def _as_read(x: Operand, target: Any) -> Any:
    """The spec of a tensor whose values do not matter: it need not be reduced."""
    pairs = zip(x.placements, target.placements)
    return placed(x.spec, [REPLICATE if before.is_partial() and before != after else before for before, after in pairs])


def plan_for(rule: Rule, op: Any, declared: Signature, arguments: dict[str, Any]) -> tuple[Plan, list[Any]]:
    """Return the plan, and the call's tensors in order.

    The rule sees nothing but the cache key, so no argument can change a plan without changing the key.
    """
    tensors = []

    def describe(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            tensors.append(value)
            return value._spec if isinstance(value, DTensor) else _replicated(op, value, arguments)
        return None if value is None else not isinstance(value, (int, float, complex)) or value != 0

    key = []
    for name, value in arguments.items():
        is_list = isinstance(value, (list, tuple))
        if name in declared.tensors or name in declared.numbers:
            key.append((name, tuple(map(describe, value)) if is_list else describe(value)))
        elif name != "generator":
            key.append((name, tuple(value) if is_list else value))
    make = _cached_plan.__wrapped__ if is_tracing() else _cached_plan  # symbolic sizes cannot be hashed
    return make(rule, op, tuple(key)), tensors


@functools.lru_cache(4096)
def _cached_plan(rule: Rule, op: Any, arguments: tuple[tuple[str, Any], ...]) -> Plan:
    return Plan(rule, Call(op, dict(arguments)))


def _replicated(op: Any, tensor: Any, arguments: dict[str, Any]) -> Any:
    mesh = next((x.device_mesh for x in leaves(arguments) if isinstance(x, DTensor)), None)
    is_allowed = tensor.numel() <= 1 or dispatcher()._allow_implicit_replication or expects_constants()
    if mesh is None or not is_allowed:
        raise RuntimeError(f"{op}: got mixed torch.Tensor and DTensor. Convert every torch.Tensor to a DTensor first.")
    return DTensorSpec(mesh, (REPLICATE,) * mesh.ndim, TensorMeta(tensor.shape, tensor.stride(), tensor.dtype))
