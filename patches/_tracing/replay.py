"""Runs kept calls on plain torch, on gloo ranks and on one device. Its environment turns the patches off.

Each line of the input is a list of sample files, and gets a line of output. The list has one file for each rank of the
call's mesh if the job's own inputs were kept. Otherwise it has one, and the inputs are made up.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed._tensor import DTensor, Shard
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.utils._pytree import tree_leaves, tree_map_only

import compatpatch
from compatpatch.testing import ChildFailed, run_isolated

from ..checks import on_ranks
from . import Record
from .differences import Result, difference, differs
from .sample import REDISTRIBUTE, REDUCE_SCATTER, Piece, Sample, map_pieces

_SECONDS = 30
_RAISES, _DIFFERS = "PlainTorchRaises", "PlainTorchDiffers"


class PlainTorchRaises(Exception):
    """One device does not."""


class PlainTorchDiffers(Exception):
    """From one device."""


def replay(files: Sequence[str], is_complete: bool) -> Record:
    """What plain torch does with the job's own inputs and with made-up ones: `raises`, `differs`, `agrees` or None."""
    samples: list[Sample] = [torch.load(file, weights_only=False) for file in files]
    outcome: Record = {"own": None, "made_up": None, "detail": ""}
    if is_complete:
        outcome["own"], outcome["detail"] = _outcome(samples, has_data=True)
    if outcome["own"] in (None, "agrees") and (small := samples[0] if samples[0].is_small() else samples[0].in_small()):
        outcome["made_up"], outcome["detail"] = _outcome([small] * math.prod(small.mesh_shape), has_data=False)
    if samples[0].is_written_to and "raises" in outcome.values():
        return {"own": "agrees"}  # there is no view to write to, which the line that takes it shows
    has_indices = any(not (piece.dtype.is_floating_point or piece.dtype.is_complex) for piece in samples[0].pieces())
    if has_indices and outcome["own"] is None and outcome["made_up"] == "agrees":
        return {"own": None}  # made-up ones are never the ignored index, say
    return outcome


def _outcome(samples: Sequence[Sample], *, has_data: bool) -> tuple[str | None, str]:
    """Each call gets new ranks, with nothing in their caches. The first rank to find something ends them all."""
    on_each_rank = on_ranks(len(samples), cpu_only="the job may still hold the devices")(_compare)
    try:
        run_isolated([functools.partial(on_each_rank, samples, has_data)], _SECONDS)
    except ChildFailed as error:
        kind, _, detail = str(error).partition("\n")[0].partition(": ")
        return {_RAISES: ("raises", detail), _DIFFERS: ("differs", detail)}.get(kind, (None, ""))
    return "agrees", ""


def _compare(world: DeviceMesh, samples: Sequence[Sample], has_data: bool) -> None:
    """A difference must also be there in double precision, if the operator has that, so that it is not rounding."""
    sample = samples[world.get_rank()]
    mesh = init_device_mesh("cpu", sample.mesh_shape) if len(sample.mesh_shape) > 1 else world
    DTensor._op_dispatcher._allow_implicit_replication = sample.replicates_implicitly
    with torch.inference_mode(sample.is_inference):
        results = _run_both_ways(sample, mesh, has_data, widen=False)
        try:
            wide: Sequence[Result | None] = _run_both_ways(sample, mesh, has_data, widen=True)
        except Exception:
            wide = [None] * len(results)
    found = [difference(*each) for each in zip(results, wide)]
    if any(found) and any(each is None or differs(each) for each in wide):
        raise PlainTorchDiffers(_in_words(sample.operator, found))


def _in_words(operator: str, found: Sequence[str | None]) -> str:
    """Of several results, it names the wrong one, since the program may use only the others."""
    returns = getattr(getattr(_operator(operator), "_schema", None), "returns", ())
    names = [f"`{each.name}`" for each in returns if each.name and len(returns) > 1]
    index = next(index for index, text in enumerate(found) if text)
    right = ", ".join(name for name, text in zip(names, found) if not text)
    if len(names) != len(returns) or index >= len(names):
        return str(found[index])
    return f"{found[index]}, in {names[index]}" + (f" and not in {right}" if right else "")


def _run_both_ways(sample: Sample, mesh: DeviceMesh, has_data: bool, *, widen: bool) -> list[Result]:
    """Each result, and then each argument, on the ranks and on one device."""

    def inputs(described: object) -> Any:
        seeds = itertools.count()
        return map_pieces(lambda piece: _build(piece, mesh, next(seeds), has_data, widen), described)

    def run(arguments: Any) -> list[object]:
        results = _operator(sample.operator)(*arguments[0], **arguments[1])
        for view in tree_leaves(results) if sample.is_written_to else ():
            view.zero_()
        return tree_leaves((results, arguments))

    whole = tree_map_only(DTensor, _gather, inputs((sample.args, sample.kwargs)))
    _require_agreement([x for x in tree_leaves(whole) if isinstance(x, Tensor)])
    expected, arguments, earlier = run(whole), inputs((sample.args, sample.kwargs)), inputs(sample.earlier)
    with _blaming_torch():
        if earlier:
            run(earlier)
        results = run(arguments)
    claimed = [getattr(x, "shape", None) for x in results]
    with _blaming_torch("on reading the result, "):
        actual = tree_map_only(DTensor, _gather, results)
    return [Result(*each) for each in zip(actual, claimed, expected) if sample.has_values]


def _operator(name: str) -> Callable[..., object]:
    if name == REDISTRIBUTE:
        return lambda x, placements: x.redistribute(placements=placements) if isinstance(x, DTensor) else x
    if name == REDUCE_SCATTER:
        return _reduce_scatter
    packet, _, overload = name.removeprefix("aten::").partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def _reduce_scatter(x: Tensor) -> Tensor:
    if not isinstance(x, DTensor):
        return x
    local, reduction = x.to_local(), getattr(torch.distributed.ReduceOp, x.placements[0].reduce_op.upper())
    torch.distributed.reduce_scatter_tensor(
        part := local.new_empty(len(local) // x.device_mesh.size()), local, reduction
    )
    return DTensor.from_local(part, x.device_mesh, [Shard(0)], run_check=False)


def _require_agreement(tensors: Sequence[Tensor]) -> None:
    """Replicas that differ are no fault of the operator's."""
    for tensor in tensors:
        own = tensor.resolve_conj().flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)
        torch.distributed.broadcast(first := own.clone(), 0)
        if not torch.equal(own, first):
            raise ValueError("the ranks do not hold the same input")


@contextlib.contextmanager
def _blaming_torch(when: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise PlainTorchRaises(f"{when}{type(error).__name__}: {error}".partition("\n")[0][:200]) from None


def _gather(x: DTensor) -> Tensor:
    """An average goes as a sum, since gloo may have none."""
    averaged = [i for i, p in enumerate(x.placements) if getattr(p, "reduce_op", None) == "avg"]
    if averaged:
        local = x.to_local() / math.prod(map(x.device_mesh.size, averaged))
        placements = [type(p)() if i in averaged else p for i, p in enumerate(x.placements)]
        x = DTensor.from_local(local, x.device_mesh, placements, run_check=False, shape=x.shape, stride=x.stride())
    whole = x.full_tensor()
    return getattr(whole, "wait", lambda: whole)().clone()


def _build(piece: Piece, mesh: DeviceMesh, seed: int, has_data: bool, widen: bool) -> Tensor:
    local = piece.local.clone() if has_data and piece.local is not None else _make_up(piece, mesh, seed)
    local = local.double() if widen and local.is_floating_point() else local
    if piece.placements is None:
        return local
    shape = torch.Size(piece.shape)
    return DTensor.from_local(local, mesh, piece.placements, run_check=False, shape=shape, stride=piece.stride)


def _make_up(piece: Piece, mesh: DeviceMesh, seed: int) -> Tensor:
    """Replicas get the same numbers. Integers are 0 or 1, which serve as indices too."""
    shape, is_norm = list(piece.shape), False
    for placement, rank, ranks in zip(piece.placements or (), mesh.get_coordinate(), mesh.shape):
        seed = seed * ranks + (0 if placement.is_replicate() else rank)
        is_norm |= hasattr(placement, "norm_type")
        if hasattr(placement, "dim"):
            chunk = -(-shape[placement.dim] // ranks)
            shape[placement.dim] = max(0, min(chunk, shape[placement.dim] - rank * chunk))
    generator = torch.Generator().manual_seed(seed)
    if piece.dtype.is_floating_point or piece.dtype.is_complex:
        values = torch.randn(shape, generator=generator, dtype=torch.cfloat if piece.dtype.is_complex else None)
    else:
        values = torch.randint(2, shape, generator=generator)
    order = sorted(range(len(shape)), key=lambda dim: -piece.stride[dim])
    return torch.empty_permuted(shape, order, dtype=piece.dtype).copy_(values.abs() if is_norm else values)


def _warm_up() -> None:
    """Load once what every rank would load for itself."""
    with torch._subclasses.FakeTensorMode():
        (torch.ones(2) + 1).sum()


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # gloo prints
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    compatpatch.apply()  # whatever the environment allows
    _warm_up()
    for request in sys.stdin.readlines():
        try:
            outcome = replay(*json.loads(request))
        except Exception:  # a sample that a killed rank left half written, or that names a class of the job's
            outcome = {"own": None}
        print(json.dumps(outcome), file=answers, flush=True)


if __name__ == "__main__":
    main()
