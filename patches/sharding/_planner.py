"""Chooses, from a layout, the placements in which a call runs."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import Partial, Replicate, Shard

from ._adapter import is_sharded, is_strided, reduction_of, same, sharded_like
from ._call import Call, Operand
from ._layout import LINEAR, Labels, Layout

REPLICATE = Replicate()
ORDINARY = frozenset({"sum", "avg", "max", "min", "product"})
"""The pending reductions that carry no state, and in which any value can be expressed."""
_NARROW = frozenset({torch.bool, torch.uint8, torch.int8, torch.int16})
"""The types whose parts add up only in that type: they saturate or wrap around in everyday use."""


class Option(NamedTuple):
    """One way to use one dimension of the mesh: not at all, to split a label, or to keep a group of inputs Partial."""

    placement: Any = REPLICATE
    label: Hashable = None
    group: Collection[Operand] = ()


class Choices:
    """The options that a layout leaves."""

    def __init__(self, call: Call, layout: Layout, operands: Sequence[Operand]) -> None:
        self.layout = layout
        self.operands = operands
        self.mesh = operands[0].spec.mesh
        self.written = [x for x in operands if x.name in call.signature.written or x in layout.written]
        self.sizes: dict[Hashable, int] = {}
        self.dims: dict[Hashable, dict[Operand, int]] = {}
        for x, labels in layout.inputs.items():
            for dim, label in zip(range(x.ndim), labels):
                if label is not None:
                    self.dims.setdefault(label, {})[x] = dim
        for label, dims in list(self.dims.items()):
            dims = self.dims[label] = {x: dim for x, dim in dims.items() if x.shape[dim] != 1} or dims
            size, *others = [x.shape[dim] for x, dim in dims.items()]
            self.sizes[label] = layout.even.get(label, size)
            broadcasts_target = call.first in self.written and call.first not in dims and label in self.output_labels(0)
            if broadcasts_target or (label not in layout.even and any(other != size for other in others)):
                del self.dims[label]  # the call is invalid, and the kernel will say so
        self._rounds = _rounds(call)

    def options(self, placements: Sequence[Any]) -> Iterator[Option]:
        """The options that continue the kinds of placement that the operands have on a mesh dimension."""
        yield Option()
        for x, placement in zip(self.operands, placements):
            if is_sharded(placement):
                yield from (Option(placement, k) for k, dims in self.dims.items() if dims.get(x) == placement.dim)
            elif placement.is_partial() and self._commutes(placement, x):
                affine = self.layout.affine if reduction_of(placement) == "avg" else ()
                for group in (*self.layout.linear, *affine):
                    if x in group and all(target in group for target in self.written):  # the result is the target
                        yield Option(placement, None, group)

    def _commutes(self, placement: Any, x: Operand) -> bool:
        if reduction_of(placement) == "mask" and not self._leaves_in_place(x):
            return False  # the mask is applied at the reduction, to the positions that it was made for
        overflows = x.dtype in _NARROW and self.layout.commutes is LINEAR
        return reduction_of(placement) in self.layout.commutes and not overflows and not self._rounds

    def _leaves_in_place(self, x: Operand) -> bool:
        labels = tuple(self.layout.inputs.get(x, ()))
        return labels == tuple(self.output_labels(0)) and tuple(map(self.sizes.get, labels)) == x.shape

    def input(self, option: Option, x: Operand) -> Any:
        if option.label is None:
            return option.placement if x in option.group else REPLICATE
        if x in self.dims[option.label]:
            return sharded_like(option.placement, self.dims[option.label][x])
        return self.output(option, 0) if x in self.layout.addends and self.reduces(option.label) else REPLICATE

    def output(self, option: Option, index: int) -> Any:
        labels = self.output_labels(index)
        if option.label is None:
            count = self.layout.linear_outputs
            return option.placement if count is None or index < count else REPLICATE
        if option.label in labels:
            return sharded_like(option.placement, list(labels).index(option.label))
        return Partial(self.reduction(index)) if self.layout.reduce else REPLICATE

    def reduction(self, index: int) -> str:
        reduce = self.layout.reduce or "sum"
        return reduce if isinstance(reduce, str) else reduce[index]

    def output_labels(self, index: int) -> Labels:
        outputs = self.layout.outputs
        return outputs[min(index, len(outputs) - 1)] if outputs else ()

    def reduces(self, label: Hashable) -> bool:
        return bool(self.layout.reduce) and label not in self.output_labels(0)

    def ranks(self, options: Sequence[Option], label: Hashable) -> list[int]:
        """The sizes of the mesh dimensions that split the label."""
        return [self.mesh.size(i) for i, option in enumerate(options) if option.label == label]

    def divides(self, options: Sequence[Option]) -> bool:
        """Whether the labels that must be split evenly are."""
        return all(
            self.sizes[option.label] % math.prod(self.ranks(options, option.label)) == 0
            and (type(option.placement) is Shard or self.reduces(option.label))  # strided pieces are not blocks
            for option in options
            if option.label in self.layout.even
        )

    def smallest_piece(self, options: Sequence[Option]) -> float:
        """The least extent that any rank gets of any label."""
        least = math.inf
        for label in {option.label for option in options} - {None}:
            size = self.sizes[label]
            for i, option in enumerate(options):
                if option.label == label:
                    blocks = getattr(option.placement, "split_factor", 1)  # a strided shard has a piece of each
                    size = blocks * last_piece(size // blocks, self.mesh.size(i))
            least = min(least, size)
        return least

    def cheapest(self) -> list[Option]:
        """An option for each dimension of the mesh."""
        chosen = self._choose(strided=True)
        return chosen if self.keeps_strides_whole(chosen) else self._choose(strided=False)

    def keeps_strides_whole(self, options: Sequence[Option]) -> bool:
        """A strided shard has its meaning from the other splits of its dimension, so it stays with all or none."""

        def lies_so(x: Operand, label: Hashable) -> bool:
            return all(
                same(placement, self.input(option, x))
                for option, placement in zip(options, x.placements)
                if option.label == label or getattr(placement, "dim", None) == self.dims[label][x]
            )

        labels = {option.label for option in options if is_strided(option.placement)}
        return all(any(lies_so(x, label) for x in self.dims[label]) for label in labels)

    def _choose(self, *, strided: bool) -> list[Option]:
        chosen: list[Option] = []
        for i in range(self.mesh.ndim):
            placements = [x.placements[i] for x in self.operands]
            options = [option for option in self.options(placements) if self._can_reach(option, placements)]
            if any(map(is_sharded, placements)):  # rather than gather, move the split to another label
                options += [Option(Shard(0), label) for label in self.dims if self._is_refuge(label, chosen)]
            options = [o for o in options if self.divides([*chosen, o]) and (strided or not is_strided(o.placement))]
            chosen.append(min(options, key=lambda option: self._cost(option, placements)))
        return chosen

    def _can_reach(self, option: Option, placements: Sequence[Any]) -> bool:
        others = [p for x, p in zip(self.operands, placements) if x in option.group and p != option.placement]
        if option.group and reduction_of(option.placement) not in ORDINARY:
            return reduction_of(option.placement) == "norm" and not others
        return not any(map(is_sharded, others))

    def _is_refuge(self, label: Hashable, chosen: Sequence[Option]) -> bool:
        unused = not self.ranks(chosen, label) and label in self.output_labels(0)
        return unused and self.sizes[label] % self.mesh.size(len(chosen)) == 0

    def _cost(self, option: Option, placements: Sequence[Any]) -> float:
        """Roughly the elements sent."""
        cost = 0.0
        for x, placement in zip(self.operands, placements):
            target = self.input(option, x)
            there = 0 if placement.is_partial() and x in self.layout.unread else _traffic(placement, target)
            back = _traffic(target, placement) if x in self.written else 0
            cost += (there + back) * (x.numel + 1)
        return cost


def last_piece(size: int, ranks: int) -> int:
    """The extent of the last rank's shard, which is the smallest."""
    return max(size - (ranks - 1) * ((size + ranks - 1) // ranks), 0)


def _traffic(source: Any, target: Any) -> float:
    if same(source, target) or source.is_replicate():
        return 0
    if source.is_partial():
        return 1 if is_sharded(target) else 2
    return 0.5 if is_sharded(target) else 1


def _rounds(call: Call) -> bool:
    """Whether the call casts its input to a type in which the parts of a value no longer add up to it."""
    source, target = call.first.dtype, call.get("dtype")
    if not isinstance(target, torch.dtype) or target == source:
        return False
    inexact = [dtype.is_floating_point or dtype.is_complex for dtype in (source, target)]
    return source in _NARROW or target == torch.bool or inexact == [True, False]


def choices_for(call: Call, layouts: Layout | list[Layout]) -> list[Choices]:
    if isinstance(layouts, Layout):
        return [Choices(call, layouts, call.operands)]
    return [Choices(call, layout, list(layout.inputs)) for layout in layouts]
