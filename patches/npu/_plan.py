"""Chooses how an operator's work is divided over a mesh. Arithmetic on shapes and placements: no tensor is touched."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Union

from torch.distributed.tensor import Partial, Placement, Replicate, Shard

PLACEHOLDER = (0,)
"""The shape of what a kernel gives for a result that was not asked for, and takes back in the backward pass."""


class Cut(NamedTuple):
    """A result of which each rank holds a part, along a dimension whose whole size is `size`."""

    dim: int
    size: int


SUM = "sum"
"""A result of which each rank holds a summand."""

Result = Union[Cut, str, None]
"""None stands for a result that each rank holds whole."""


class Split(NamedTuple):
    """One way to divide an operator's work."""

    name: str
    inputs: Mapping[str, int | None]
    """The dimension along which each argument is cut, or None if each rank needs it whole. A call with a tensor that
    is not named is never split this way, so an argument that a later wheel adds is safe."""
    results: Sequence[Result]
    units: int | None = None
    """The number of indivisible pieces (heads, say), for arguments whose sizes along the cut may differ."""


class Operand(NamedTuple):
    name: str
    shape: tuple[int, ...]
    itemsize: int
    placements: tuple[Placement, ...]


class Plan(NamedTuple):
    splits: tuple[Split | None, ...]
    """For each dimension of the mesh. None has every rank along it do all the work."""
    placements: tuple[tuple[Placement, ...], ...]
    """For each operand."""

    def mesh_dims(self, name: str) -> list[int]:
        return [dim for dim, chosen in enumerate(self.splits) if chosen and chosen.name == name]


def choose(splits: Sequence[Split], operands: Sequence[Operand], mesh_shape: Sequence[int]) -> Plan:
    """The valid plan that moves the fewest bytes. Of equals the first wins, and not splitting comes first."""
    names = {operand.name for operand in operands if operand.shape != PLACEHOLDER}
    usable = [candidate for candidate in splits if names <= candidate.inputs.keys()]
    plans = (
        Plan(chosen, tuple(tuple(_placement(each, operand) for each in chosen) for operand in operands))
        for chosen in itertools.product([None, *usable], repeat=len(mesh_shape))
    )
    by_cost = sorted(plans, key=lambda plan: _bytes_moved(plan, operands))
    return next(plan for plan in by_cost if _is_valid(plan, operands, mesh_shape))


def _placement(chosen: Split | None, operand: Operand) -> Placement:
    dim = None if chosen is None or operand.shape == PLACEHOLDER else chosen.inputs[operand.name]
    return Replicate() if dim is None or not operand.shape else Shard(dim % len(operand.shape))


def _bytes_moved(plan: Plan, operands: Sequence[Operand]) -> int:
    total = 0
    for operand, placements in zip(operands, plan.placements):
        for have, want in zip(operand.placements, placements):
            if have != want and not have.is_replicate():
                passes = 2 if have.is_partial() and want.is_replicate() else 1  # an all-reduce scatters, then gathers
                total += passes * math.prod(operand.shape) * operand.itemsize
    return total


def _is_valid(plan: Plan, operands: Sequence[Operand], mesh_shape: Sequence[int]) -> bool:
    """Whether every rank gets some of the work, and the same share of it in every operand."""
    for operand, placements in zip(operands, plan.placements):
        for dim, size in enumerate(operand.shape):
            along = [mesh_dim for mesh_dim, placement in enumerate(placements) if placement.is_shard(dim)]
            if not along:
                continue
            chosen = plan.splits[along[0]]
            if chosen is None or along != plan.mesh_dims(chosen.name):
                return False
            counts = [mesh_shape[mesh_dim] for mesh_dim in along]
            units = chosen.units or size
            for position in itertools.product(*map(range, counts)):
                (start, stop), (_, last) = span(size, counts, position), span(units, counts, position)
                if start == stop or stop * units != last * size:
                    return False
    return True


def span(size: int, counts: Sequence[int], position: Sequence[int]) -> tuple[int, int]:
    """Where a rank's shard starts and stops, when `size` is chunked by each of `counts` in turn, as `Shard` does."""
    start, stop = 0, size
    for count, index in zip(counts, position):
        chunk = (stop - start + count - 1) // count
        start, stop = min(start + index * chunk, stop), min(start + (index + 1) * chunk, stop)
    return start, stop


def result_placement(result: Result) -> Placement:
    return Shard(result.dim) if isinstance(result, Cut) else Partial() if result == SUM else Replicate()
