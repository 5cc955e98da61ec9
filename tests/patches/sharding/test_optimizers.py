"""Optimisers and gradient clipping on sharded parameters take the steps that they take on one device."""

import copy
import inspect

import pytest
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Partial, Replicate, Shard
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.experimental import implicit_replication
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from compatpatch.patches.checks import on_ranks
from compatpatch.patches.sharding._examples import agree
from tests.patches.stack import MINOR

R = Replicate()
OPTIMIZERS = {
    "SGD": {"momentum": 0.9, "weight_decay": 0.1},
    "Adam": {"amsgrad": True},
    "AdamW": {},
    "Adagrad": {},
    "Adamax": {},
    "Adadelta": {},
    "NAdam": {},
    "RAdam": {},
    "RMSprop": {"centered": True, "momentum": 0.9},
}


def train(name, **options):
    def run(*tensors):
        parameters = [torch.nn.Parameter(x) for x in tensors[::2]]
        optimizer = getattr(torch.optim, name)(parameters, lr=0.1, **OPTIMIZERS[name], **options)
        for step in (1, 2):
            for parameter, gradient in zip(parameters, tensors[1::2]):
                parameter.grad = gradient * step
            optimizer.step()
        return parameters

    return run


def pairs(*rows):
    """For each shape, a parameter and its gradient."""
    return [(torch.randn(shape, dtype=torch.float64), *where) for shape, *both in rows for where in both]


@on_ranks(2)
def test_every_implementation_of_every_optimizer(mesh):
    inputs = pairs(((5, 2), [Shard(0)], [Shard(0)]), ((1,), [Shard(0)], [Shard(0)]), ((3, 2), [R], [Partial()]))
    for name in OPTIMIZERS:
        accepted = inspect.signature(getattr(torch.optim, name)).parameters
        for options in ({"foreach": False}, {"foreach": True}, {"fused": True}):
            if options.keys() <= accepted.keys():
                agree(train(name, **options), mesh, *inputs)


@on_ranks(4)
def test_two_dimensional_mesh(_):
    mesh = init_device_mesh("cpu", (2, 2))
    inputs = pairs(((5, 4), [Shard(0), Shard(1)], [Shard(0), Shard(1)]), ((3,), [Shard(0), R], [Partial(), Partial()]))
    for options in ({"foreach": True}, {"fused": True}):
        agree(train("AdamW", **options), mesh, *inputs)
    agree(clip(2.0, foreach=True), mesh, *inputs)


@pytest.mark.skipif(MINOR < 5, reason="torch 2.4 has no strided shards")
@on_ranks(4)
def test_parameters_of_fsdp_over_tensor_parallelism(_):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    plain = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Linear(8, 4)).double()
    model = parallelize_module(copy.deepcopy(plain), mesh["tp"], {"0": ColwiseParallel(), "1": RowwiseParallel()})
    fully_shard(model, mesh=mesh["dp"])
    x = torch.randn(3, 4, dtype=torch.float64)
    for each in (plain, model):
        each(x).square().sum().backward()
        with CommDebugMode() as collectives:
            for foreach in (False, True):
                torch.optim.AdamW(each.parameters(), foreach=foreach).step()
        assert collectives.get_total_counts() == 0
    for sharded, whole in zip(model.parameters(), plain.parameters()):
        for function in (lambda p: p * 2, lambda p: p.cumsum(0), lambda p: p.reshape(-1), lambda p: p.argmax(0)):
            torch.testing.assert_close(function(sharded).full_tensor(), function(whole))


def clip(order, foreach):
    def run(*tensors):
        parameters = [torch.nn.Parameter(x) for x in tensors[::2]]
        for parameter, gradient in zip(parameters, tensors[1::2]):
            parameter.grad = gradient
        norm = torch.nn.utils.clip_grad_norm_(parameters, 0.5, order, foreach=foreach)
        torch.nn.utils.clip_grad_value_(parameters, 0.1, foreach=foreach)
        return norm

    return run


@on_ranks(2)
def test_gradient_clipping(mesh):
    sharded = pairs(((5, 2), [Shard(0)], [Shard(0)]), ((1,), [Shard(0)], [Shard(0)]))
    pending = pairs(((3, 2), [R], [Partial()]), ((2,), [R], [Partial()]))
    for inputs in (sharded, pending, sharded + pending + pairs(((2,), [R], [R]))):
        for order in (1.0, 2.0, torch.inf):
            for foreach in (False, True):
                agree(clip(order, foreach), mesh, *inputs)


@on_ranks(2)
def test_an_overflow_on_one_rank_is_seen_by_all(mesh):
    def unscale(gradient):
        found = torch.zeros(())
        torch._amp_foreach_non_finite_check_and_unscale_([gradient], found, torch.tensor(0.5))
        return found

    with implicit_replication():
        assert agree(unscale, mesh, (torch.tensor([1.0, 2, 3, torch.inf]), Shard(0))) == 1


@on_ranks(2)
def test_a_nan_on_either_rank_reaches_the_infinity_norm(mesh):
    for gradient in torch.tensor([[torch.nan, 1, 2, 3], [1, 2, 3, torch.nan]]):
        for foreach in (False, True):
            norm = agree(clip(torch.inf, foreach), mesh, (torch.ones(4), Shard(0)), (gradient, Shard(0)))
            assert norm.full_tensor().isnan()
