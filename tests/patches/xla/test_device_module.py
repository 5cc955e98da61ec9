import os
import types

import pytest
import torch
import torch_xla
import torch_xla.runtime as xr
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import compatpatch
from compatpatch.patches.device._surface import EVERYDAY


def test_asking_for_the_module_leaves_the_runtime_alone():
    xla = torch.get_device_module("xla")
    assert xla is torch.xla and all(callable(getattr(xla, name)) for name in EVERYDAY)
    assert xla.is_available() and not xla.is_initialized()


def test_selecting_waiting_and_measuring():
    os.environ["CPU_NUM_DEVICES"] = "2"
    xla, size = torch.get_device_module("xla"), 64 << 20
    assert (xla.device_count(), xla.current_device()) == (2, 0)
    with xla.device("xla:1"):
        assert torch_xla.device() == torch.device("xla:1")
    for bad in (2, "cpu"):
        with pytest.raises(ValueError, match="not one of the 2 XLA devices"):
            xla.set_device(bad)

    xla.reset_peak_memory_stats()
    before = xla.memory_allocated()
    pending = torch.ones(size, dtype=torch.uint8, device="xla:1") + 1
    xla.synchronize(1)
    assert xla.current_device() == 0 and not torch_xla._XLAC._check_tensor_need_materialization([pending])[0]
    assert xla.max_memory_allocated(1) > before + size / 2


def test_forking_the_generator():
    torch.xla.manual_seed(2**63 + 5)
    with torch.random.fork_rng(device_type="xla"):
        inside = torch.rand(8, device="xla").cpu()
    assert_close(torch.rand(8, device="xla").cpu(), inside)
    assert not torch.equal(torch.rand(8, device="xla").cpu(), inside)


@pytest.mark.parametrize("setting", ["second device", "spmd"])
def test_checkpoint_replays_dropout(setting):
    os.environ["CPU_NUM_DEVICES"] = "2"
    if setting == "spmd":
        xr.use_spmd()
    device = torch_xla.device(0 if setting == "spmd" else 1)

    def block(t):
        return torch.nn.functional.dropout(t, 0.5) * t

    masks = []
    for reentrant, sync_between in ((False, False), (False, True), (True, False), (True, True)):
        x = torch.ones(64).to(device).requires_grad_()
        first, second = (checkpoint(block, x, use_reentrant=reentrant) for _ in range(2))
        if sync_between:
            torch_xla.sync()
        (first + 3 * second).sum().backward()
        torch_xla.sync()
        assert_close(x.grad.cpu(), 2 * (first + 3 * second).detach().cpu())
        masks += [tuple(first.tolist()), tuple(second.tolist())]
    assert len(set(masks)) == len(masks)  # restoring the state must not make later steps repeat


def test_dtensor_does_not_take_the_generator_for_cudas():
    from torch.distributed.tensor import DeviceMesh, _random
    from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

    os.environ["CPU_NUM_DEVICES"] = "2"
    xr.use_spmd()
    mesh = DeviceMesh("xla", [0, 1], _init_backend=False)
    assert not _random.is_rng_supported_mesh(mesh)
    if torch.__version__.startswith("2.5."):  # which would seed each rank here, through a process group
        parallelize_module(torch.nn.Linear(2, 2).to("xla"), mesh, ColwiseParallel())


def test_a_program_can_still_register_a_module():
    ours = torch.get_device_module("xla")
    torch._register_device_module("xla", torch_xla)
    assert torch.xla is ours
    theirs = types.ModuleType("theirs")
    torch._register_device_module("xla", theirs)
    assert torch.get_device_module("xla") is theirs
    compatpatch.revert()
    assert torch.xla is theirs
