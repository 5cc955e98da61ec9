"""A write to a view reaches its base, even if the view had to gather that."""

import copy
import io

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from compatpatch.patches.checks import on_ranks
from compatpatch.patches.sharding._examples import agree, spread

R = Replicate()


def two_views_of_one_base(x):
    first, last = x[0], x[-1]
    first.zero_()
    x.mul_(2)
    last.add_(1)


WRITES = [
    lambda x: x[1].fill_(1),
    lambda x: x.data[1].zero_(),
    lambda x: x[1:][:, 1:][0].detach().neg_(),
    lambda x: x.chunk(2, 1)[1].t().mul_(3),
    lambda x: [row.add_(n) for n, row in enumerate(x.unbind())] and None,
    lambda x: x.view(-1)[2:7].clamp_(min=0),
    lambda x: x.diagonal().copy_(x[0, :3] * 2),
    lambda x: x.unfold(1, 2, 2)[1].sub_(1),
    lambda x: torch._foreach_add_([x[0], x[2]], 1),
    lambda x: x[1:].unsqueeze_(0).add_(1),
    two_views_of_one_base,
]


@on_ranks(2)
def test_writes_reach_the_base(mesh):
    for write in WRITES:
        for placement in (Shard(0), Shard(1), Partial()):
            agree(write, mesh, (torch.randn(3, 4, dtype=torch.float64), placement))


@on_ranks(4)
def test_writes_reach_the_base_through_two_copies(_):
    mesh = init_device_mesh("cpu", (2, 2))
    for write in WRITES:
        for placements in ((Shard(0), Shard(1)), (Shard(0), Shard(0))):
            agree(write, mesh, (torch.randn(3, 4), *placements))


@on_ranks(2)
def test_item_assignment(mesh):
    def assign(x, row):
        x[0] = row
        x[1:3, ..., None, ::2] = 5
        x[..., -1] += 1
        x[:] = x * 2

    def differentiate(x, row):
        y = x * 1
        y[1] = row
        return torch.autograd.grad(y.square().sum(), (x, row))

    for placement in (Shard(0), Shard(1), Partial()):
        x, row = torch.randn(3, 4, dtype=torch.float64), torch.randn(4, dtype=torch.float64)
        agree(assign, mesh, (x, placement), (row, R))
    agree(differentiate, mesh, (x.requires_grad_(), Shard(0)), (row.requires_grad_(), R))


@on_ranks(2)
def test_gradients_of_a_write(mesh):
    def differentiate(x, scale):
        y = x * 1
        y[1:3].mul_(scale)
        y[0].relu_()
        return torch.autograd.grad(y.square().sum(), (x, scale))

    x, scale = (torch.randn(shape, requires_grad=True) for shape in ((4, 2), 2))
    agree(differentiate, mesh, (x, Shard(0)), (scale, R))


@on_ranks(2)
def test_the_view_serves_as_any_dtensor(mesh):
    x = torch.randn(4, 3)
    view = spread(x, mesh, [Shard(0)])[:3]
    assert view.placements == (R,), "as torch places it"
    file = io.BytesIO()
    torch.save(view, file)
    file.seek(0)
    for same in (torch.load(file, weights_only=False), copy.deepcopy(view), view.clone()):
        assert type(same) is DTensor
        torch.testing.assert_close(same.to_local(), x[:3])
    torch.testing.assert_close(torch.nn.Parameter(view).full_tensor(), x[:3])


@on_ranks(2)
def test_a_view_of_a_conjugate(mesh):
    agree(lambda x: x.conj()[1:] * 2, mesh, (torch.randn(4, 2, dtype=torch.complex64), Shard(0)))


@on_ranks(2)
def test_gradients_are_plain_dtensors(mesh):
    a, b = (torch.nn.Parameter(spread(torch.randn(2, 3), mesh, [R])) for _ in range(2))
    torch.cat([a, b]).backward(spread(torch.randn(4, 3), mesh, [Shard(0)]))
    assert type(a.grad) is type(b.grad) is DTensor


@on_ranks(2)
def test_under_compile(mesh):
    def model(rows, x):
        y = x * 2
        y[1] = rows[0]
        y[2:].mul_(3)
        if isinstance(rows, DTensor):
            rows = DTensor.from_local(rows.redistribute(placements=[Shard(1)]).to_local(), mesh, [Shard(1)])
        return rows * 2, y, (y * y)[1:]

    def step(x):
        function = torch.compile(model, backend="aot_eager", fullgraph=True) if isinstance(x, DTensor) else model
        results = function((x * 3)[1:3], x)
        return results, torch.autograd.grad(sum((each * each).sum() for each in results), x)

    agree(step, mesh, (torch.randn(4, 2, requires_grad=True), Shard(0)))
