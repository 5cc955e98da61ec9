import dataclasses

import torch
import torch._dynamo
from torch import nn
from torch.distributed._composable.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed._tensor import Shard, distribute_tensor
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import init_device_mesh
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

from . import Calls, alone, batch, columns, first_of, flat, mlp, shows

HALF = MixedPrecisionPolicy(torch.bfloat16)


def by_columns(module, mesh, **options):
    if torch.__version__ >= "2.6":
        fully_shard(module, mesh=mesh, shard_placement_fn=lambda _: Shard(1), **options)
    return module


@shows("`fully_shard` of a list of modules")
def _():
    fully_shard(list(mlp()), mesh=alone())


@shows("fully_shard(reshard_after_forward=None)")
def _():
    fully_shard(mlp(), mesh=alone(), reshard_after_forward=None)


@shows("FSDP2 over uneven tensor-parallel shards")
def _():
    mesh = first_of(2, 2)
    fully_shard(columns(mesh["b"], 7), mesh=mesh["a"])


@shows("Hybrid sharding with tensor parallelism")
def _():
    mesh = first_of(2, 2, 2)
    fully_shard(columns(mesh["c"]), mesh=mesh["a", "b"])


@shows("FSDP2 over a parameter on two model-parallel dimensions")
def _():
    mesh, layer = first_of(2, 2, 2), nn.Linear(4, 4, bias=False)
    layer.weight = nn.Parameter(distribute_tensor(layer.weight.data, mesh["b", "c"], [Shard(0), Shard(1)]))
    fully_shard(layer, mesh=mesh["a"])


@shows("FSDP2 and tensor parallelism on meshes of different origins")
def _():
    layer = columns(first_of(2, 2)["b"])
    fully_shard(layer, mesh=init_device_mesh("cpu", (2, 2), mesh_dim_names=("x", "y"))["x"])


@shows("FSDP2 on a subclass of ModuleList or ModuleDict")
def _():
    class Layers(nn.ModuleList):
        def forward(self, x):
            return self[0](x)

    fully_shard(Layers(mlp()), mesh=alone())


@shows("FSDP2 misses the backward pass of a module that returns a dataclass")
def _():
    class Layer(nn.Linear):
        def forward(self, x):
            return dataclasses.make_dataclass("Output", ["y"])(super().forward(x))

    mesh = alone()
    fully_shard(nn.Sequential(fully_shard(Layer(4, 4), mesh=mesh)), mesh=mesh)(batch()).y.sum().backward()


@shows("FSDP2 does not cast a module's inputs when they are recomputed")
def _():
    mesh, model = alone(), mlp()
    fully_shard(model[1], mesh=mesh, mp_policy=HALF)
    model.forward = lambda x: checkpoint(model[1], model[0](x), use_reentrant=False)
    fully_shard(model, mesh=mesh)(batch()).sum().backward()


@shows("FSDP2 trains a parameter that was frozen at the first step")
def _():
    model = fully_shard(mlp().requires_grad_(False), mesh=alone(), mp_policy=HALF)
    model(torch.ones(2, 4))
    model.reshard()
    model.requires_grad_()(batch()).sum().backward()


@shows("Nested FSDP2 groups that are recomputed twice")
def _():
    mesh, model = alone(), nn.Sequential(checkpoint_wrapper(mlp()), checkpoint_wrapper(mlp()))
    for module in (model[0][0], model[0], model[1][0], model[1], model):
        fully_shard(module, mesh=mesh)
    (model(batch()) + model(batch())).sum().backward()


@shows("`torch.func` through FSDP2")
def _():
    torch.func.jvp(fully_shard(mlp(), mesh=alone()), (batch(),), (torch.ones(2, 4),))


@shows("FSDP2 on one rank under inference mode")
def _():
    model = fully_shard(mlp(), mesh=first_of(1))
    with torch.inference_mode():
        model(batch())


@shows("FSDP2's `unshard` before the first forward pass")
def _():
    fully_shard(mlp(), mesh=first_of(2)).unshard()


@shows("FSDP2 over uneven shards of a later dimension")
def _():
    by_columns(nn.Linear(3, 4, bias=False), first_of(2))


@shows("FSDP2 reshards a later dimension to fewer ranks")
def _():
    mesh = first_of(4)
    model = nn.Sequential(by_columns(nn.Linear(4, 4, bias=False), mesh, reshard_after_forward=2))
    fully_shard(model, mesh=mesh)(batch()).sum().backward()


@shows("FSDP2 on one rank gathers only one tensor of a subclass")
def _():
    class Scaled(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl

        def __new__(cls, inner):
            return cls._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, strides=inner.stride())

        def __init__(self, inner):
            self.inner = inner

        @classmethod
        def __torch_dispatch__(cls, operator, types, args, kwargs=None):
            args, kwargs = tree_map_only(cls, lambda each: each.inner, (args, kwargs or {}))
            return tree_map_only(torch.Tensor, cls, operator(*args, **kwargs))

        def fsdp_pre_all_gather(self, mesh):
            return (self.inner, self.inner), None

        def fsdp_post_all_gather(self, outputs, metadata, dtype, out=None):
            data, _scales = outputs
            return data, (data,)

    layer = nn.Linear(4, 4, bias=False)
    layer.weight = nn.Parameter(Scaled(torch.ones(4, 4)))
    fully_shard(layer, mesh=alone())(batch())


@shows("FSDP1 without shards writes a parameter back")
def _():
    model = flat(mlp(), use_orig_params=True)
    model._flat_param.data = model._flat_param.data.clone()
    model(batch())


@shows("FSDP1 casts a frozen dataclass")
def _():
    inputs = dataclasses.make_dataclass("Inputs", ["x"], frozen=True)(batch())
    flat(Calls(lambda self, inputs: self.a(inputs.x)))(inputs)


@shows("GradScaler on DTensors")
def _():
    model, scaler = fully_shard(mlp(), mesh=first_of(2)), torch.amp.GradScaler("cpu")
    scaler.scale(model(batch()).sum()).backward()
    scaler.unscale_(torch.optim.SGD(model.parameters()))
