"""The same assertions hold for torch's own class from 2.10, and for the backport before."""

import contextlib
import logging.handlers
import threading

import pytest
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor._utils import ExplicitRedistributionContext

from compatpatch.patches.checks import on_ranks
from tests.patches.stack import only_on

WHOLE = torch.arange(16.0).view(4, 4)


def refused():
    return pytest.raises(RuntimeError, match=r"Implicit redistribution occurred for .*aten")


@on_ranks(2)
def test_only_an_operators_own_communication_is_refused(mesh):
    rows, replica = (distribute_tensor(WHOLE, mesh, [placement]) for placement in (Shard(0), Replicate()))
    terms = DTensor.from_local(WHOLE, mesh, [Partial()])
    calls = (lambda: rows.softmax(0), terms.relu, lambda: torch.cat([rows, rows]))
    for call in calls:
        call()  # a cached plan is refused too
        with ExplicitRedistributionContext(), refused():
            call()
    with ExplicitRedistributionContext():
        assert (rows + replica).full_tensor().equal(WHOLE * 2)
        assert rows.redistribute(mesh, [Replicate()]).softmax(0).to_local().equal(WHOLE.softmax(0))
    with ExplicitRedistributionContext(strict=True):
        assert (rows + rows).full_tensor().equal(WHOLE * 2)
        with refused():
            rows + replica


@on_ranks(2)
def test_the_innermost_context_of_the_thread_decides(mesh):
    rows, results = distribute_tensor(WHOLE, mesh, [Shard(0)]), []
    with ExplicitRedistributionContext():
        with contextlib.suppress(KeyError), ExplicitRedistributionContext(enable=False):
            results.append(rows.softmax(0))
            raise KeyError
        with refused():
            rows.softmax(0)
        thread = threading.Thread(target=lambda: results.append(rows.softmax(0)))
        thread.start()
        thread.join()
    results.append(rows.softmax(0))
    assert [torch.allclose(x.full_tensor(), WHOLE.softmax(0)) for x in results] == [True] * 3


@on_ranks(2)
def test_a_warning_in_place_of_the_error(mesh):
    rows, log = distribute_tensor(WHOLE, mesh, [Shard(0)]), logging.handlers.BufferingHandler(10)
    logging.getLogger("torch.distributed.tensor._utils").addHandler(log)
    with ExplicitRedistributionContext(mode="warn"):
        assert torch.allclose(rows.softmax(0).full_tensor(), WHOLE.softmax(0))
    assert ["Implicit redistribution" in record.getMessage() for record in log.buffer] == [True]
    with pytest.raises(RuntimeError, match="Invalid mode"):
        ExplicitRedistributionContext(mode="ignore")


@on_ranks(4)
def test_cutting_a_replica_around_an_inner_shard_communicates(world):
    mesh = init_device_mesh("cpu", (2, 2))
    both, inner, replica = (
        distribute_tensor(WHOLE, mesh, placements)
        for placements in ([Shard(0), Shard(0)], [Replicate(), Shard(0)], [Replicate(), Replicate()])
    )
    with ExplicitRedistributionContext():
        both.add_(replica)
        with refused():
            both.add_(inner)


@only_on("2.5", "2.6", "2.7", "2.8", "2.9")  # where a strided shard equals a plain one
@on_ranks(4)
def test_a_strided_shard_does_not_become_a_plain_one_for_free(world):
    from torch.distributed.tensor.placement_types import _StridedShard

    mesh = init_device_mesh("cpu", (2, 2))
    strided, plain = (
        DTensor.from_local(WHOLE, mesh, [outer, Shard(0)]) for outer in (_StridedShard(0, split_factor=2), Shard(0))
    )
    with ExplicitRedistributionContext(), refused():
        plain.add_(strided)
