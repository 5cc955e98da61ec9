"""A sharding strategy written for torch 2.10, run on two CPU ranks.

With ``--patched`` the program begins with ``import compatpatch.auto``. Nothing else differs.
"""

import sys
import tempfile

if "--patched" in sys.argv:
    import compatpatch.auto  # noqa: F401

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor._op_schema import RuntimeSchemaInfo
from torch.distributed.tensor._ops.registration import register_op_strategy
from torch.distributed.tensor._ops.utils import expand_to_full_mesh_op_strategy


@torch.library.custom_op("demo::total", mutates_args=())
def total(parts: list[torch.Tensor]) -> torch.Tensor:
    return torch.stack(parts).sum(0)


total.register_fake(lambda parts: torch.empty_like(parts[0]))


@register_op_strategy(torch.ops.demo.total.default, RuntimeSchemaInfo(needs_pytree=True))
def total_strategy(op_schema):
    tensors = 1 + len(op_schema.args_schema[0].children)
    choices = [[Replicate()] * tensors, [Shard(0)] * tensors]
    return expand_to_full_mesh_op_strategy(op_schema.get_mesh_from_args(), op_schema, choices)


def main(rank, store):
    torch.distributed.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    x = torch.arange(4.0)
    result = total([distribute_tensor(x, mesh, [Shard(0)]), distribute_tensor(10 * x, mesh, [Replicate()])])
    print(f"rank {rank} holds {result.to_local().tolist()}", flush=True)
    torch.testing.assert_close(result.full_tensor(), 11 * x)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(main, (f"{folder}/store",), nprocs=2)
