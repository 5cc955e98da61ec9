import os

import pytest
import torch
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as metrics
import torch_xla.runtime as xr
from torch.testing import assert_close
from torch_xla.distributed import spmd


def record_rank(index, folder):
    ranks = xm.get_ordinal(), xm.get_ordinal(9), xm.get_local_ordinal(defval=9), xm.xrt_world_size(defval=9)
    (folder / str(index)).write_text(repr(ranks))


def test_launch_gives_each_replica_its_ordinal(tmp_path):
    os.environ["CPU_NUM_DEVICES"] = "2"
    torch_xla.launch(record_rank, args=(tmp_path,), start_method="fork")
    assert [(tmp_path / str(index)).read_text() for index in (0, 1)] == ["(0, 0, 0, 2)", "(1, 1, 1, 2)"]


def test_devices_by_their_old_spellings():
    os.environ["CPU_NUM_DEVICES"] = "2"
    from torch_xla.experimental import pjrt, tpu

    assert xr.using_pjrt() and xr.requires_pjrt(abs)(-1) == 1 and callable(tpu.num_available_chips)
    assert (pjrt.device_type(), pjrt.addressable_device_count()) == ("CPU", 2)
    assert xm.get_xla_supported_devices("CPU") == xm.get_xla_supported_devices() == ["xla:0", "xla:1"]
    assert xm.get_xla_supported_devices(None, 1) == xm.get_xla_supported_devices(max_devices=1) == ["xla:0"]
    assert xm.get_xla_supported_devices(devkind="TPU") is None
    assert xm.parse_xla_device("CPU:1") == ("CPU", 1)
    assert xr.xla_device(1, "CPU") == xr.xla_device() == torch.device("xla:1")


def test_compile_runs_a_step_as_one_graph_in_eager_mode():
    x = torch.ones(2).to(torch_xla.device())
    torch_xla.experimental.eager_mode(True)
    for compile_step in (torch_xla.compile, torch_xla.experimental.compile):
        step = compile_step(lambda t: (t + 1) * 3 - 1)
        for _ in range(2):
            metrics.clear_all()
            result = step(x)
            xm.wait_device_ops()
            assert metrics.metric_data("ExecuteTime")[0] == 1 and torch_xla.experimental.is_eager_mode()
            assert result.tolist() == [5, 5]


def test_sync_runs_what_is_pending():
    for options in ({}, {"wait": True}, {"wait": True, "reset_scope": False}):
        pending = torch.ones(2).to(torch_xla.device()) + 1
        torch_xla.sync(**options)
        assert torch_xla._XLAC._check_tensor_need_materialization([pending]) == [False]


def test_sharding_by_old_and_new_spellings():
    os.environ["CPU_NUM_DEVICES"] = "4"
    xr.use_spmd()
    from torch_xla.experimental.xla_sharded_tensor import XLAShardedTensor
    from torch_xla.experimental.xla_sharding import mark_sharding

    mesh, spec = spmd.get_1d_mesh("data"), ("data", None)
    sharded = mark_sharding(torch.ones(8, 2).to(torch_xla.device()), mesh, spec, use_dynamo_custom_op=False)
    assert isinstance(sharded, XLAShardedTensor) and sharded.sharding_spec == "{devices=[4,1]0,1,2,3}"

    x = torch.arange(16.0).view(8, 2).to(torch_xla.device()).requires_grad_()
    hidden = x * 2
    marked = spmd.mark_sharding_with_gradients(hidden, mesh, spec)
    (gradient,) = torch.autograd.grad(marked.square().sum(), hidden)
    assert {torch_xla._XLAC._get_xla_sharding_spec(t) for t in (marked, gradient)} == {sharded.sharding_spec}
    assert_close(gradient.cpu(), 4 * x.detach().cpu())


@pytest.mark.skipif(
    torch_xla.__version__.startswith(("2.4.", "2.5.")), reason="its own scaler crashes with use_zero_grad"
)
def test_the_scaler_takes_good_steps_and_skips_overflows():
    from torch_xla.amp import syncfree
    from torch_xla.amp.grad_scaler import GradScaler

    assert GradScaler is torch_xla.amp.GradScaler
    for sgd, use_zero_grad in ((torch.optim.SGD, False), (torch.optim.SGD, True), (syncfree.SGD, False)):
        weight = torch.ones(2).to(torch_xla.device()).requires_grad_()
        scaler, optimizer = GradScaler(init_scale=8, use_zero_grad=use_zero_grad), sgd([weight], lr=1)
        for slope in (3, torch.inf):
            optimizer.zero_grad()
            scaler.scale((slope * weight).sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            torch_xla.sync()
        assert (weight.tolist(), scaler.get_scale()) == ([-2, -2], 4)
