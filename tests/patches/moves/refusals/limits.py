import datetime

import torch
import torch._dynamo
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed import pipelining
from torch.distributed._composable.fsdp import fully_shard
from torch.distributed._tensor import DTensor, Partial, Replicate, Shard, distribute_tensor, experimental
from torch.distributed._tensor.experimental import local_map
from torch.distributed.checkpoint import staging
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    set_model_state_dict,
)
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor.parallel import SequenceParallel, loss_parallel, parallelize_module
from torch.nn import functional as F

from . import CPU, Calls, alone, batch, columns, first_of, mlp, partial, sharded, shows, stage, step_alone


def gpipe(module, rows=1):
    alone()
    examples = {"input_args": torch.ones(rows, 4)} if torch.__version__ < "2.6" else {}
    return pipelining.ScheduleGPipe(pipelining.PipelineStage(module, 0, 1, CPU, **examples), 2, loss_fn=F.mse_loss)


@shows("A slice of a slice of a mesh")
def _():
    first_of(2, 2, 2)["a", "b"]["a"]


@shows("A slice of a mesh by dimensions that are not neighbours")
def _():
    first_of(2, 2, 2)["a", "c"]


@shows("Flattening one dimension to its own name")
def _():
    first_of(4)
    rows = init_device_mesh("cpu", (2, 2), mesh_dim_names=("rows", "columns"))["rows"]
    if hasattr(rows, "_flatten"):
        rows._flatten("rows")


@shows("Tensor parallelism on an outer dimension of the mesh")
def _():
    columns(first_of(2, 2)["a"])


@shows("Keeping a Partial placement in `redistribute`")
def _():
    mesh = first_of(2, 2)
    partial(mesh, Partial(), Shard(0)).redistribute(mesh, [Partial(), Replicate()])


@shows("Splitting a Partial tensor")
def _():
    partial(first_of(2)).chunk(2)


@shows("A convolution of DTensors")
def _():
    mesh = first_of(2)
    weight, bias = (distribute_tensor(torch.ones(shape), mesh, [Replicate()]) for shape in [(2, 2, 3), 2])
    F.conv1d(sharded(mesh, 2, 2, 4), weight, bias)


@shows("An optimiser's group with DTensors of several meshes")
def _():
    mesh = first_of(2, 2)
    parameters = [nn.Parameter(sharded(each, 4, 4)) for each in (mesh, mesh["a"])]
    for parameter in parameters:
        parameter.grad = torch.ones_like(parameter)
    torch.optim.AdamW(parameters, fused=True).step()


@shows("Loading a full state without a broadcast")
def _():
    model = fully_shard(mlp(), mesh=alone())
    set_model_state_dict(model, mlp().state_dict(), options=StateDictOptions(full_state_dict=True))


@shows("Loading a full state into a model on several devices")
def _():
    mesh, model, state = alone(), mlp().to("meta"), {**mlp().state_dict(), "scale": torch.ones(2)}
    model.register_buffer("scale", torch.ones(2))
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    set_model_state_dict(fully_shard(model, mesh=mesh), state, options=options)


@shows("The state of an optimiser that has gradients and has not stepped")
def _():
    model = mlp()
    model(batch()).sum().backward()
    get_optimizer_state_dict(model, torch.optim.AdamW(model.parameters()))


@shows("Two lookups in a row-wise embedding before their reduction")
def _():
    table = sharded(first_of(2), 8, 4)
    indices = distribute_tensor(torch.arange(4), table.device_mesh, [Replicate()])
    [F.embedding(indices, table) for _ in range(2)]


@shows("Dropout on a Partial tensor")
def _():
    torch.native_dropout(partial(first_of(2)), 0.5, True)


@shows("A slice by a flattened dimension whose parts are not neighbours")
def _():
    mesh = first_of(2, 2, 2)
    if hasattr(mesh, "_flatten"):
        mesh["a", "c"]._flatten("ac")
        mesh["ac"]


@shows("`loss_parallel` on a mesh of several dimensions")
def _():
    mesh = first_of(2, 2)
    logits = distribute_tensor(torch.ones(4, 8), mesh, [Shard(0), Shard(1)])
    labels = distribute_tensor(torch.arange(4), mesh, [Shard(0), Replicate()])
    with loss_parallel():
        F.cross_entropy(logits, labels, reduction="sum")


@shows("The mean loss of a batch that is sharded unevenly")
def _():
    mesh = first_of(2)
    F.nll_loss(sharded(mesh, 3, 4), distribute_tensor(torch.arange(3), mesh, [Replicate()]))


@shows("Adding to a mean that awaits its reduction")
def _():
    mesh = first_of(2)
    sharded(mesh, 4, 4).mean(0) + distribute_tensor(torch.ones(4), mesh, [Replicate()])


@shows("A process group that is bound to the CPU")
def _():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1, device_id=torch.device("cpu", 0))


@shows("`monitored_barrier` on a group with a backend for each device")
def _():
    dist.init_process_group("cpu:gloo", store=dist.HashStore(), rank=0, world_size=1)
    dist.monitored_barrier()


@shows("GPipe with fewer microbatches than stages")
def _():
    first_of(4)
    pipelining.ScheduleGPipe(stage(4), 2)


@shows("A looped schedule with one stage a rank")
def _():
    alone()
    pipelining.ScheduleInterleaved1F1B([stage()], 2)


@shows("`reduce_scatter` on gloo")
def _():
    dist.reduce_scatter(torch.ones(2), [torch.ones(2)], group=alone().get_group())


@shows("`all_to_all` on gloo")
def _():
    dist.all_to_all([torch.ones(2)], [torch.ones(2)], group=alone().get_group())


@shows("Coalesced collectives under TORCH_DISTRIBUTED_DEBUG=DETAIL")
def _():
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    functional.all_gather_tensor(torch.ones(2), 0, alone()).sum()


@shows("An optimiser's nested state in a flat state dict")
def _():
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters())
    optimizer.state[model[0].weight]["factors"] = {"left": torch.ones(1)}
    get_optimizer_state_dict(model, optimizer, options=StateDictOptions(flatten_optimizer_state_dict=True))


@shows("A DefaultStager that is used twice")
def _():
    if hasattr(staging, "DefaultStager"):
        stager = staging.DefaultStager(staging.StagingOptions(False, False, False, False))
        for _ in range(2):
            stager.stage({"weight": torch.ones(1), "step": 1})


@shows("The ranks of the group None")
def _():
    alone()
    dist.get_process_group_ranks(None)


@shows("A backend that is registered twice")
def _():
    for _ in range(2):
        dist.Backend.register_backend("mine", print, devices=["cpu"])


@shows("The gradient of a functional collective that is no sum")
def _():
    (functional.reduce_scatter_tensor(batch(), "avg", 0, first_of(2)) * batch()).sum().backward()


@shows("A functional all-gather of a strided tensor")
def _():
    functional.all_gather_tensor(torch.ones(2, 3).t(), 0, first_of(2))


@shows("A ReduceOp in a functional collective")
def _():
    functional.all_reduce(torch.ones(2), dist.ReduceOp.SUM, first_of(2))


@shows("`distribute_tensor` to a Partial placement")
def _():
    distribute_tensor(torch.ones(4), first_of(2), [Partial()])


@shows("`local_map` over DTensors of several meshes")
def _():
    mesh = first_of(2, 2)
    local_map(torch.add, out_placements=[Shard(0)], device_mesh=mesh["a"])(sharded(mesh["a"], 4), sharded(mesh["b"], 4))


@shows("A slice of a mesh under FakeTensorMode")
def _():
    mesh = first_of(2, 2)
    with torch._subclasses.FakeTensorMode():
        mesh["a"]


@shows("A stage's input that its output does not depend on")
def _():
    step_alone(Calls(lambda self, x, unused: self.a(x)), batch(), batch())


@shows("The backward pass of indexing an inner dimension of a DTensor")
def _():
    mesh = alone()
    table, index = (distribute_tensor(each, mesh, [Replicate()]) for each in (torch.ones(2, 2), torch.tensor([0])))
    table.requires_grad_()[:, index].sum().backward()


@shows("`DeviceMesh.from_group` with its ranks in a tensor")
def _():
    alone()
    DeviceMesh.from_group(dist.group.WORLD, "cpu", mesh=torch.arange(1))


@shows("`register_sharding` for an operator that takes a tensor by keyword")
def _():
    if torch.__version__ < "2.5":
        return
    mesh, copy = first_of(2), Replicate()
    rule = [([copy, copy], [copy, None, copy, copy])]
    experimental.register_sharding(torch.ops.aten.min.dim_min)(lambda *args, **kwargs: rule)
    x, *out = (distribute_tensor(x, mesh, [copy]) for x in (torch.ones(4, 4), torch.ones(4), torch.ones(4).long()))
    torch.min(x, dim=1, out=tuple(out))


@shows("A frozen LayerNorm over DTensors")
def _():
    norm = parallelize_module(nn.LayerNorm(4), first_of(2), SequenceParallel()).requires_grad_(False)
    norm(torch.ones(2, 2, 4, requires_grad=True)).sum().backward()


@shows("The backward pass of a cumulative product or extreme of a DTensor")
def _():
    if torch.__version__ >= "2.12":  # Earlier releases have no rule for the forward pass.
        sharded(first_of(2), 4, 2).requires_grad_().cummax(1).values.sum().backward()


@shows("Ready microbatches for a pipeline's `step`")
def _():
    x = torch.ones(2, 4)
    gpipe(mlp(), rows=2).step(arg_mbs=[(x,), (x,)], target_mbs=[x, x])


@shows("Keywords for the loss in a pipeline's `step`")
def _():
    if torch.__version__ >= "2.6":  # Earlier releases refuse any keyword.
        gpipe(mlp()).step(torch.ones(2, 4), target=torch.ones(2, 4), loss_kwargs={"reduction": "sum"})


@shows("Keywords for the module of a PipelineStage")
def _():
    class Scaled(nn.Linear):
        def forward(self, x, scale=1):
            return super().forward(x) * scale

    gpipe(Scaled(4, 4)).step(torch.ones(2, 4), scale=torch.ones(2, 4), target=torch.ones(2, 4))


@shows("Broadcasting a full state into a model on the meta device")
def _():
    mesh, full = alone(), mlp().state_dict()
    model = fully_shard(mlp().to("meta"), mesh=mesh)
    set_model_state_dict(model, full, options=StateDictOptions(full_state_dict=True, broadcast_from_rank0=True))


@shows("A checkpoint on a file system without descriptors")
def _():
    dcp.save({"weight": torch.ones(2)}, checkpoint_id="memory://step")


@shows("Redistributing a strided shard that stands alone")
def _():
    if torch.__version__ < "2.5":
        return
    from torch.distributed.tensor.placement_types import _StridedShard

    mesh = first_of(2)
    x = DTensor.from_local(torch.ones(4, 4), mesh, [_StridedShard(0, split_factor=2)], run_check=False)
    x.redistribute(mesh, [Shard(1)])


@shows("A timeout for a fake process group")
def _():
    first_of(2)
    if hasattr(dist.group.WORLD, "set_timeout"):
        dist.group.WORLD.set_timeout(datetime.timedelta(seconds=4))
