"""A program for each call that only some releases refuse, by the title of its explanation."""

import contextlib

import numpy
import torch
import torch._dynamo
import torch.distributed as dist
from torch import nn
from torch.distributed import pipelining
from torch.distributed._tensor import DTensor, Partial, Shard, distribute_tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecision
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module
from torch.nn import functional as F
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils.checkpoint import checkpoint

PROGRAMS = {}
CPU = torch.device("cpu")


def shows(title):
    return lambda program: PROGRAMS.setdefault(title, program)


def alone():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    return init_device_mesh("cpu", (1,))


def first_of(*shape):
    """The mesh of rank 0, whose collectives do nothing."""
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=int(numpy.prod(shape)))
    return init_device_mesh("cpu", shape, mesh_dim_names=tuple("abc"[: len(shape)]))


def mlp():
    return nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))


def batch():
    return torch.ones(2, 4, requires_grad=True)


def sharded(mesh, *shape):
    return distribute_tensor(torch.ones(shape), mesh, [Shard(0)] * mesh.ndim)


def partial(mesh, *placements):
    return DTensor.from_local(torch.ones(2, 2), mesh, placements or [Partial()])


def columns(mesh, rows=4):
    return parallelize_module(nn.Linear(4, rows), mesh, ColwiseParallel())


def whole(function):
    return torch.compile(function, backend="aot_eager", fullgraph=True)


def traced(function):
    return torch.compile(function, backend="eager", fullgraph=True)


def stage(stages=1):
    return pipelining.PipelineStage(mlp(), 0, stages, CPU, input_args=torch.ones(2, 4))


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.a, self.b, self.function = nn.Linear(4, 4), nn.Linear(4, 4), function

    def forward(self, *args):
        return self.function(self, *args)


def flat(module, **options):
    alone()
    return FullyShardedDataParallel(module, device_id=CPU, mixed_precision=MixedPrecision(torch.bfloat16), **options)


def selective(function, x):
    if not (contexts := getattr(torch.utils.checkpoint, "create_selective_checkpoint_contexts", None)):
        return function(x)
    return checkpoint(function, x, use_reentrant=False, context_fn=lambda: contexts([torch.ops.aten.addmm.default]))


def step_alone(module, *inputs):
    alone()
    examples = {"input_args": tuple(x[:1] for x in inputs)} if torch.__version__ < "2.6" else {}
    only = pipelining.PipelineStage(module, 0, 1, CPU, **examples)
    pipelining.ScheduleGPipe(only, 2, loss_fn=F.mse_loss).step(*inputs, target=torch.ones(2, 4))


def shows_with_flex(title):
    """torch 2.4 has no flex_attention."""

    def run(program):
        with contextlib.suppress(ModuleNotFoundError):
            import torch.nn.attention.flex_attention as flex

            program(flex, torch.ones(1, 1, 128, 16))

    return lambda program: shows(title)(lambda: run(program))
