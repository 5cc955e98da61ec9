"""Keeps the first call of each finding for the replay, with this rank's part of its inputs if they are small."""

from __future__ import annotations

from typing import Any

import torch
from torch._ops import OpOverload
from torch.distributed.tensor import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

from .._runtime.call import signature
from .._runtime.internals import Args, Kwargs, dispatcher, has_storage
from .._runtime.placements import reduction_of
from .._runtime.redistribute import local_of
from .._runtime.sizes import hint
from . import GLOO_PARTIALS, Journal, Record
from .sample import REDISTRIBUTE, REDUCE_SCATTER, Piece, Sample

_MOST_BYTES_KEPT = 128 << 20
_LIKE_THE_CPU = "cpu", "cuda", "xpu", "meta"
"""The devices for which torch plans as it does for the CPU, where the replay runs. A vendor brings its own rules."""


def specs_among(values: object) -> list[DTensorSpec]:
    specs = (x._spec if isinstance(x, DTensor) else x for x in tree_leaves(values))
    return [spec for spec in specs if isinstance(spec, DTensorSpec)]


class Keeper:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._room = journal, _MOST_BYTES_KEPT

    def keep(self, op: OpOverload | str, args: Args, kwargs: Kwargs, **options: Any) -> Record | None:
        """A spec may stand for a tensor. Returns where the sample is, or None if the call cannot be made again."""
        specs, name = specs_among((args, kwargs)), op if isinstance(op, str) else op.name()
        mesh, is_random = specs[0].mesh, not isinstance(op, str) and signature(op).is_random
        is_masked = any(reduction_of(p) in ("mask", "unknown") for spec in specs for p in spec.placements)
        is_foreign = (
            not name.startswith(("aten::", REDISTRIBUTE, REDUCE_SCATTER)) or mesh.device_type not in _LIKE_THE_CPU
        )
        is_tracked = is_random and mesh.device_type != "cpu"  # its fault is in a tracker that the CPU has not
        if is_masked or is_foreign or is_tracked or mesh.get_coordinate() is None or any(x.mesh != mesh for x in specs):
            return None
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            sample = Sample(
                name,
                tree_map(_described, tuple(args)),
                tree_map(_described, kwargs),
                mesh_shape=tuple(mesh.shape),
                is_inference=torch.is_inference_mode_enabled(),
                replicates_implicitly=dispatcher()._allow_implicit_replication,
                has_values=not is_random and "empty" not in name,
                **tree_map(_described, options),
            )
            tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, (torch.Tensor, DTensorSpec))]
            has_data = self._room > 0 and sample.is_small() and all(map(_can_read, tensors))
            for piece, tensor in zip(sample.pieces(), tensors) if has_data else ():
                piece.local = local_of(tensor).detach().to("cpu", copy=True)
                self._room -= piece.local.nbytes
            file, ranks = self._journal.new_file(), mesh.mesh.flatten().tolist()
            with open(file, "wb") as stream:
                torch.save(sample, stream)
        # Another device's backend has the reductions that gloo lacks.
        settings = {"COMPATPATCH_DISABLE": "1"} if mesh.device_type == "cpu" else {"COMPATPATCH_ONLY": GLOO_PARTIALS}
        return {"file": file, "ranks": ranks if has_data else None, "rank": mesh.get_rank(), "settings": settings}


def _can_read(x: torch.Tensor | DTensorSpec) -> bool:
    if isinstance(x, DTensorSpec) or not has_storage(local := local_of(x)):
        return False
    is_freed = local.numel() and not local.untyped_storage().nbytes()
    return not is_freed and not (local.is_cuda and torch.cuda.is_current_stream_capturing())


def _described(value: Any) -> object:
    spec = value._spec if isinstance(value, DTensor) else value
    if isinstance(spec, DTensorSpec):
        shape, stride, dtype = spec.tensor_meta
        return Piece(tuple(map(hint, shape)), tuple(map(hint, stride)), dtype, tuple(spec.placements))
    if isinstance(value, torch.Tensor):
        return Piece(tuple(map(hint, value.shape)), tuple(map(hint, value.stride())), value.dtype, None)
    if isinstance(value, (torch.SymFloat, torch.SymBool)):
        return value.node.hint
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return None if isinstance(value, torch.Generator) else hint(value)
