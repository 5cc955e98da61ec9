"""Before 2.9 gloo's reduce-scatter sums whatever it is asked for, and before 2.8 its all-reduce has no average."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from compatpatch import Edits, Patch

from ...checks import on_ranks
from ...dtensor import DTENSOR, PUBLIC_PACKAGE

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import ProcessGroup
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.tensor import Shard


def apply(edits: Edits) -> None:
    from torch.distributed.tensor import Partial

    edits.wrap(Partial, "_reduce_value", _average_by_summing)
    edits.wrap(Partial, "_reduce_shard_value", _reduce_then_split)


def is_gloo(group: ProcessGroup, device_type: str) -> bool:
    import torch

    backends = str(torch.distributed.get_backend(group))
    return backends == "gloo" or f"{device_type}:gloo" in backends or (backends, device_type) == _DEFAULT


_DEFAULT = "undefined", "cpu"  # what `init_process_group()` gives a CPU mesh is gloo


def _average_by_summing(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    from torch.distributed.tensor import Partial

    def wrapper(self: Any, tensor: Tensor, mesh: DeviceMesh, mesh_dim: int) -> Any:
        if self.reduce_op != "avg" or not is_gloo(mesh.get_group(mesh_dim), mesh.device_type):
            return reduce(self, tensor, mesh, mesh_dim)
        return reduce(Partial(), tensor / mesh.size(mesh_dim), mesh, mesh_dim)

    return wrapper


def _reduce_then_split(reduce_scatter: Callable[..., Tensor]) -> Callable[..., Tensor]:
    from torch.distributed.tensor import Partial

    def wrapper(self: Any, tensor: Tensor, mesh: DeviceMesh, mesh_dim: int, shard_spec: Shard) -> Any:
        if self.reduce_op == "sum" or not is_gloo(mesh.get_group(mesh_dim), mesh.device_type):
            return reduce_scatter(self, tensor, mesh, mesh_dim, shard_spec)
        whole = Partial._reduce_value(self, tensor, mesh, mesh_dim)
        return shard_spec._replicate_to_shard(whole, mesh, mesh_dim, mesh.get_local_rank(mesh_dim))

    return wrapper


@on_ranks(2, cpu_only="the fault is gloo's")
def check(mesh: DeviceMesh) -> None:
    import torch
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    for reduction, expected in (("avg", 1.5), ("max", 2)):
        pending = DTensor.from_local(torch.ones(4) + mesh.get_local_rank(), mesh, [Partial(reduction)])
        for target in (Shard(0), Replicate()):
            assert pending.redistribute(placements=[target]).to_local().eq(expected).all()


PATCH = Patch(
    id="sharding.gloo-partials",
    summary="A pending average, maximum or minimum is reduced as such over gloo.",
    symptom="RuntimeError: Cannot use ReduceOp.AVG with Gloo",
    at_risk="a mean, maximum or minimum over shards that is then used beside a sharded tensor, over gloo.",
    target=DTENSOR,
    gate={"torch": "<2.9"},
    requires=[PUBLIC_PACKAGE],
    apply=apply,
    check=check,
)
