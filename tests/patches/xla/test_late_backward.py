import threading

import pytest
import torch
import torch_xla


def slope_and_thread(device):
    threads = []
    x = torch.ones(()).to(device).requires_grad_()
    x.register_hook(lambda gradient: threads.append(threading.get_ident()))
    (slope,) = torch.autograd.grad((3 * x).cpu() * 2, x)  # the pass starts on the CPU, and reaches the device midway
    return slope.item(), threads[0]


@pytest.mark.parametrize("cpu_first", [True, False])
def test_only_a_program_that_would_fail_loses_the_device_threads(cpu_first):
    if cpu_first:
        slope_and_thread("cpu")
        assert not torch_xla._XLAC._xla_runtime_is_initialized()
    slope, thread = slope_and_thread("xla")
    assert slope == 6 and (thread == threading.get_ident()) == cpu_first
    assert torch._C._is_multithreading_enabled()


def test_backward_inside_a_compiled_step():
    @torch.compile(backend="eager")
    def step(x):
        (3 * x).sum().backward()

    for device in ("cpu", "xla"):
        x = torch.ones(2).to(device).requires_grad_()
        step(x)
        assert x.grad.tolist() == [3, 3]
