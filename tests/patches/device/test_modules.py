import mmap
import sys
import types

import pytest
import torch

import compatpatch
from compatpatch.patches.device._surface import EVERYDAY

linux = pytest.mark.skipif(sys.platform != "linux", reason="the figures come from /proc")


@linux
def test_the_back_ends_in_torch_have_one_surface():
    for kind in ("cpu", "cuda", "xpu", *(["npu"] if hasattr(torch, "npu") else [])):
        module = torch.get_device_module(kind)
        assert [name for name in EVERYDAY if not callable(getattr(module, name, None))] == []
    assert torch.xpu.memory_allocated() == 0 or torch.xpu.is_available()


@linux
def test_cpu_figures_follow_resident_memory():
    cpu, size = torch.get_device_module("cpu"), 64 << 20
    cpu.reset_peak_memory_stats("cpu")
    before = cpu.memory_allocated(torch.device("cpu"))
    with mmap.mmap(-1, size) as pages:
        assert cpu.memory_allocated() - before == pytest.approx(0, abs=size / 8)  # mapped is not resident
        for offset in range(0, size, mmap.PAGESIZE):
            pages[offset] = 1
        assert cpu.memory_reserved(device=0) - before == pytest.approx(size, abs=size / 8)
    stats = cpu.memory_stats()
    assert stats["allocated_bytes.all.peak"] - stats["allocated_bytes.all.current"] == pytest.approx(size, abs=size / 8)
    cpu.reset_peak_memory_stats()
    assert cpu.max_memory_reserved() - before == pytest.approx(0, abs=size / 8)


out_of_tree = pytest.mark.skipif(hasattr(torch, "npu"), reason="torch_npu has taken PrivateUse1")


@out_of_tree
@pytest.mark.parametrize("make", [types.ModuleType, lambda name: type(name, (), {})], ids=["module", "class"])
def test_figures_are_derived_or_refused(register, make):
    register(make, device_count=lambda: 1, memory_stats=lambda device=0: {"allocated_bytes.all.current": 40 + device})
    toy = torch.get_device_module("toy")
    assert (toy.is_available(), toy.current_device(), toy.memory_allocated(), toy.memory_allocated(2)) == (
        True,
        0,
        40,
        42,
    )
    toy.set_device(torch.device("toy:0"))
    toy.empty_cache()
    with pytest.raises(ValueError, match="one device"):
        toy.set_device(1)
    with pytest.raises(NotImplementedError, match=r"toy does not measure max_memory_allocated"):
        toy.max_memory_allocated()
    for name in ("synchronize", "reset_peak_memory_stats"):
        assert not hasattr(toy, name)  # a library's probe must still find that it is not there
        with pytest.raises(NotImplementedError, match=rf"torch\.toy has no {name}"):
            getattr(toy, name)()


@out_of_tree
def test_a_back_end_that_came_first_is_completed_and_restored(register):
    compatpatch.revert("device.modules")
    toy = register(is_available=lambda: True, device_count=lambda: 2, memory_allocated=lambda device=None: 7)
    before = dict(vars(toy))
    compatpatch.apply()
    assert toy.memory_stats() == {"allocated_bytes.all.current": 7}
    assert not any(hasattr(toy, name) for name in ("current_device", "max_memory_allocated", "anything_else"))
    compatpatch.revert("device.modules")
    assert vars(toy) == before
