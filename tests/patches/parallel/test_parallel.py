import itertools

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_module, distribute_tensor
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInputOutput,
    RowwiseParallel,
    parallelize_module,
)
from torch.testing import assert_close

from compatpatch.patches.checks import on_ranks


@on_ranks(4)
def test_the_source_of_a_distributed_tensor(world):
    grid = init_device_mesh("cpu", (2, 2))
    copies = torch.randn(4, 5, 3)
    own = copies[world.get_rank()]
    for placements in itertools.product([Shard(0), Shard(-1), Replicate()], repeat=2):
        from_the_last = distribute_tensor(own.clone().requires_grad_(), grid, placements, src_data_rank=1)
        assert from_the_last.requires_grad and from_the_last.is_leaf
        assert torch.equal(from_the_last.to_local(), distribute_tensor(copies[3].clone(), grid, placements).to_local())

        unsent = distribute_tensor(own, grid, placements, src_data_rank=None)
        expected = [distribute_tensor(each.clone(), grid, placements) for each in copies][world.get_rank()]
        assert torch.equal(unsent.to_local(), expected.to_local()) and unsent._spec == expected._spec


@on_ranks(2)
def test_plans(mesh):
    def numbered():
        layers = nn.Sequential(nn.Embedding(2, 2), nn.Sequential(nn.Linear(2, 2)), nn.Linear(2, 2))
        for param in layers.parameters():
            nn.init.constant_(param, mesh.get_rank())
        return layers

    plan = {"0": RowwiseParallel(), "1.*": ColwiseParallel(), "2": RowwiseParallel()}
    for options, expected in [({"src_data_rank": None}, mesh.get_rank()), ({"src_data_rank": 1}, 1), ({}, 0)]:
        model = parallelize_module(numbered(), mesh, plan, **options)
        assert all((param.to_local() == expected).all() for param in model.parameters())

    with mesh:
        layer = parallelize_module(nn.Linear(2, 2), parallelize_plan={"": ColwiseParallel()})
    assert layer.weight.placements == (Shard(0),)
    assert distribute_module(nn.Linear(2, 2), mesh).weight.placements == (Replicate(),)


@on_ranks(2)
def test_frozen_parameters_stay_frozen(mesh):
    for style, layer in itertools.product((ColwiseParallel, RowwiseParallel), (nn.Linear, nn.Embedding)):
        module = layer(2, 2)
        module.weight.requires_grad_(False)
        parallelize_module(module, mesh, style())
        assert all(param.requires_grad == (name == "bias") for name, param in module.named_parameters())


@on_ranks(2)
def test_preparing_inputs_keywords_and_outputs(mesh):
    class Product(nn.Module):
        def forward(self, x, *, y):
            self.saw_dtensors = isinstance(x, DTensor)
            return x * y

    x, y, rank = torch.randn(4, 4), torch.randn(4, 4), mesh.get_rank()
    for local in (False, True):
        style = PrepareModuleInputOutput(
            input_layouts=Shard(0),
            desired_input_layouts=Replicate(),
            input_kwarg_layouts={"y": Shard(1)},
            desired_input_kwarg_layouts={"y": Replicate()},
            use_local_input=local,
            output_layouts=Replicate(),
            desired_output_layouts=Shard(1),
            use_local_output=False,
        )
        module, rows = parallelize_module(Product(), mesh, style), x.chunk(2)[rank].requires_grad_()
        result = module(rows, y=y.chunk(2, 1)[rank])
        assert module.saw_dtensors is not local and result.placements == (Shard(1),)
        assert_close(result.full_tensor(), x * y)
        result.full_tensor().sum().backward()
        assert_close(rows.grad, y.chunk(2)[rank])
