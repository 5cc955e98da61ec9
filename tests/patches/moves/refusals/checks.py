import contextlib
import dataclasses
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy
import torch
import torch._dynamo
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torch.distributed.nn.functional as differentiable
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.distributed import pipelining
from torch.distributed._composable.fsdp import fully_shard
from torch.distributed._tensor import DTensor, Partial, Replicate, Shard, zeros
from torch.distributed.checkpoint import default_planner
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from . import (
    Calls,
    alone,
    batch,
    columns,
    first_of,
    flat,
    mlp,
    partial,
    selective,
    sharded,
    shows,
    shows_with_flex,
    stage,
    step_alone,
    traced,
    whole,
)


@shows("A tied parameter in two FSDP2 groups")
def _():
    mesh, model = alone(), mlp()
    model[1].weight = model[0].weight
    fully_shard(model[0], mesh=mesh)
    fully_shard(model, mesh=mesh)(batch())


@shows("FSDP2 shards a parameter that is not contiguous")
def _():
    fully_shard(nn.Conv2d(4, 4, 3).to(memory_format=torch.channels_last), mesh=alone())


@shows("Collectives of different kinds in one coalescing block")
def _():
    alone()
    with dist._coalescing_manager():
        dist.all_reduce(torch.ones(2))
        dist.all_gather_into_tensor(torch.ones(2), torch.ones(2))


@shows("Assigning to a mesh's attributes")
def _():
    alone().mesh_dim_names = ("a",)


@shows("A mesh whose sizes are not Python's integers")
def _():
    first_of(4)
    init_device_mesh("cpu", (numpy.int64(2), 2))


@shows("DeviceMesh.from_group(mesh_dim_names=)")
def _():
    mesh = first_of(2, 2)
    DeviceMesh.from_group([mesh.get_group(0), mesh.get_group(1)], "cpu", mesh=[[0, 1], [2, 3]])


@shows("Placements are compiled classes")
def _():
    Partial(dist.ReduceOp.SUM)


@shows("Partial placements of different reductions")
def _():
    partial(first_of(2, 2), Partial(), Partial("max")).full_tensor()


@shows("An in-place operator that would change a placement")
def _():
    partial(first_of(2)).clamp_(max=1)


@shows("`from_local` of a DTensor")
def _():
    mesh = first_of(2)
    DTensor.from_local(sharded(mesh, 4), mesh, [Replicate()], run_check=False)


@shows("A module that is parallelised twice")
def _():
    mesh = first_of(2)
    parallelize_module(columns(mesh), mesh, ColwiseParallel())


@shows("A Partial tensor in a checkpoint")
def _():
    with tempfile.TemporaryDirectory() as folder:
        dcp.save({"x": partial(alone())}, checkpoint_id=folder)


@shows("A tensor of another size than the checkpoint's")
def _():
    with tempfile.TemporaryDirectory() as folder:
        dcp.save({"x": torch.ones(4)}, checkpoint_id=folder)
        dcp.load({"x": torch.ones(2)}, checkpoint_id=folder)


@shows("A pipeline's `step` without gradients")
def _():
    alone()
    with torch.no_grad():
        pipelining.ScheduleGPipe(stage(), 2, loss_fn=F.mse_loss).step(torch.ones(4, 4), target=torch.ones(4, 4))


@shows("A split backward pass through compiled stages")
def _():
    alone()
    stages = [pipelining.PipelineStage(whole(mlp()), index, 2, torch.device("cpu"), batch()) for index in range(2)]
    getattr(pipelining, "ScheduleInterleavedZeroBubble", pipelining.ScheduleInterleaved1F1B)(stages, 2)


@shows("A rank that is listed twice in a group")
def _():
    first_of(2)
    dist.new_group([0, 0])


@shows("`torch.distributed.nn.functional` under the compiler")
def _():
    alone()
    whole(lambda x: differentiable.all_reduce(x) * 2)(torch.ones(2))


@shows("An integer among Adam's betas")
def _():
    torch.optim.Adam(mlp().parameters(), betas=(0, 0.99))


@shows("A subclass of AdamW that skips its `__init__`")
def _():
    class Own(torch.optim.AdamW):
        def __init__(self, parameters):
            super(torch.optim.AdamW, self).__init__(parameters, {"lr": 1.0})

    Own(mlp().parameters())


@shows("An AdamW that is made from another's settings")
def _():
    torch.optim.AdamW(mlp().parameters(), **torch.optim.AdamW(mlp().parameters()).defaults)


@shows("Going twice through a compiled backward pass")
def _():
    model = whole(mlp())
    model(batch()).sum().backward()
    model(batch()).sum().backward(retain_graph=True)


@shows("A whole graph that was not compiled")
def _():
    with FlopCounterMode(display=False):
        whole(lambda x: x * 2)(batch())


@shows("The compiler's onnxrt backend")
def _():
    torch.compile(torch.sin, backend="onnxrt")


@shows("Gradients of flex_attention on the CPU")
def _():
    with contextlib.suppress(ModuleNotFoundError):
        from torch.nn.attention.flex_attention import flex_attention

        flex_attention(*[torch.ones(1, 1, 128, 16, requires_grad=True)] * 3)


@shows("A mask together with `is_causal`")
def _():
    F.scaled_dot_product_attention(*[torch.ones(1, 1, 4, 8)] * 3, torch.ones(4, 4).bool(), is_causal=True)


@shows("torch.cholesky and torch.qr")
def _():
    torch.cholesky(torch.eye(2))


@shows("Hybrid sharding on a mesh without names")
def _():
    first_of(4)
    fully_shard(mlp(), mesh=init_device_mesh("cpu", (2, 2)))


@shows("FSDP copies a dataclass to cast its tensors")
def _():
    inputs = dataclasses.make_dataclass("Inputs", ["x", ("y", int, dataclasses.field(init=False, default=1))])(batch())
    flat(Calls(lambda self, inputs: self.a(inputs.x)))(inputs)


@shows("FSDP2 rebuilds a dataclass with its own constructor")
def _():
    @dataclasses.dataclass
    class Inputs:
        x: torch.Tensor

        def __init__(self, tensor):
            self.x = tensor

    fully_shard(Calls(lambda self, inputs: self.a(inputs.x)), mesh=first_of(2))(Inputs(batch()))


@shows("FSDP1 shards a scalar parameter")
def _():
    flat(nn.ParameterList([torch.ones(())]))


@shows("A view of a DTensor under inference mode")
def _():
    model = fully_shard(mlp(), mesh=first_of(2))
    with torch.inference_mode():
        model.state_dict()


@shows("A negative dimension in a Shard")
def _():
    zeros(4, 4, device_mesh=first_of(2), placements=[Shard(-1)])


@shows("A view that drops a sharded dimension of size 1")
def _():
    sharded(first_of(2), 1, 4).view(4)


@shows("A FakeProcessGroup that is made directly")
def _():
    torch._C._distributed_c10d.FakeProcessGroup(0, 2)


@shows("A library replaces the check of a checkpoint's plan")
def _():
    default_planner._validate_global_plan = lambda *_: True
    with tempfile.TemporaryDirectory() as folder:
        dcp.save({"weight": torch.ones(1)}, checkpoint_id=folder)


@shows("Selective checkpointing under hooks for saved tensors")
def _():
    with torch.autograd.graph.save_on_cpu():
        selective(mlp(), batch())


@shows("Selective checkpointing recomputes other operators")
def _():
    model, mesh = Calls(lambda self, x: selective(lambda x: self.b(self.a(x)).sin(), x)), first_of(2)
    for module in (model.a, model.b, model):
        fully_shard(module, mesh=mesh)
    model(batch()).sum().backward()


@shows("Reentrant checkpointing in a pipeline's stage")
def _():
    step_alone(Calls(lambda self, x: checkpoint(self.a, x, use_reentrant=True)), batch())


@shows("A DTensor whose shard is on another device")
def _():
    model = nn.ParameterList([sharded(alone(), 2)])
    model[0]._local_tensor = torch.ones(2, device="meta")
    model.state_dict()


@shows("An opaque type without torch's base class")
def _():
    with contextlib.suppress(ModuleNotFoundError):
        from torch._library.opaque_object import register_opaque_type

        register_opaque_type(type("Queue", (), {}), typ="reference")


@shows("`trunc_normal_` of a tensor without values")
def _():
    with FakeTensorMode():
        nn.init.trunc_normal_(torch.empty(4))


@shows("Making a Parameter in a whole graph")
def _():
    traced(lambda x: nn.Parameter(x.detach()) + 1)(batch())


@shows("One tensor twice in a compiled autograd function")
def _():
    class Add(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, y):
            return x + y

        @staticmethod
        def backward(ctx, gradient):
            return gradient, gradient

    traced(lambda x: Add.apply(x, x))(batch())


@shows("The compiler's settings in another thread")
def _():
    function = traced(lambda x, text: x + len(text))
    with torch._dynamo.config.patch(cache_size_limit=64), ThreadPoolExecutor(1) as thread:
        for length in range(10):
            thread.submit(function, batch(), "a" * length).result()


@shows("A compiled operator that returns its input, where CI is set")
def _():
    library, settings = torch.library.Library("aliasing", "DEF"), torch._functorch.config
    library.define("same(Tensor x) -> Tensor")
    library.impl("same", lambda x: x, "CPU")
    library.impl("same", torch.clone, "Meta")
    with settings.patch({name: True for name in ["error_on_custom_op_aliasing"] if hasattr(settings, name)}):
        whole(lambda x: torch.ops.aliasing.same(x + 1) + 1)(torch.ones(2))


@shows_with_flex("flex_attention over one key for a batch of queries")
def _(flex, x):
    flex.flex_attention(torch.cat([x, x]), x, x)


@shows("AdamW's groups are replaced by those of an earlier release")
def _():
    model = mlp()
    model(batch()).sum().backward()
    optimizer = torch.optim.AdamW(model.parameters())
    optimizer.param_groups[0].pop("decoupled_weight_decay", None)
    optimizer.step()


@shows("An operator's overload for named tensors")
def _():
    torch.ops.aten.prod.dim_Dimname  # noqa: B018


@shows("An `out=` of another shape in a whole graph")
def _():
    whole(lambda x: torch.all(x, dim=1, out=torch.empty(0, dtype=torch.bool)))(torch.ones(2, 3, dtype=torch.bool))


@shows("A compiled function returns a view of a DTensor that it was given")
def _():
    whole(lambda x: x.unsqueeze(0))(sharded(first_of(2), 4, 8))


@shows("Packing int4 weights from int32")
def _():
    torch.ops.aten._convert_weight_to_int4pack(torch.ones(64, 128, dtype=torch.int32, device="meta"), 2)
