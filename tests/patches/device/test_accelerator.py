import pytest
import torch

from compatpatch.patches.device import _accelerator as ours

accelerator = torch.accelerator
out_of_tree = pytest.mark.skipif(hasattr(torch, "npu"), reason="torch_npu has taken PrivateUse1")


@out_of_tree
@pytest.mark.skipif(torch.cuda.device_count() > 0 or torch.backends.mps.is_built(), reason="there is an accelerator")
def test_without_a_device():
    from torch.accelerator.memory import memory_stats
    from torch.accelerator.random import get_rng_state_all

    assert (accelerator.is_available(), accelerator.device_count()) == (False, 0)
    assert accelerator.current_accelerator(check_available=True) is None
    assert (accelerator.max_memory_allocated(), memory_stats(), get_rng_state_all()) == (0, {}, [])
    accelerator.empty_cache()
    accelerator.empty_host_cache()
    for needs_a_device in (accelerator.synchronize, accelerator.current_device_index, accelerator.get_memory_info):
        with pytest.raises(RuntimeError):
            needs_a_device()


@pytest.fixture
def two_devices(register):
    def two_devices():
        state = {"current": 0, "waited_for": []}
        register(
            is_available=lambda: True,
            device_count=lambda: 2,
            current_device=lambda: state["current"],
            set_device=lambda index: state.update(current=index),
            synchronize=lambda index=None: state["waited_for"].append(index),
            memory_stats=lambda index=0: {"allocated_bytes.all.current": 10 + index},
            mem_get_info=lambda index=0: (index, 100),
            initial_seed=lambda: 50 + state["current"],
            get_rng_state=lambda index=0: torch.tensor([index]),
        )
        return state

    return two_devices


@out_of_tree
@pytest.mark.skipif(accelerator.random is not ours.random, reason="torch has all of it")
def test_later_functions_forward_to_a_registered_back_end(two_devices):
    two_devices()
    assert accelerator.current_accelerator(check_available=True) == torch.device("toy")
    assert accelerator.device_count() == 2
    assert accelerator.random.get_rng_state_all() == [torch.tensor([0]), torch.tensor([1])]
    assert (accelerator.random.initial_seed("toy:1"), accelerator.random.initial_seed()) == (51, 50)
    if accelerator.get_memory_info is ours.get_memory_info:
        assert accelerator.get_memory_info(1) == (1, 100)
    if accelerator.memory is ours.memory:
        assert (accelerator.memory_allocated(), accelerator.memory_allocated("toy:1")) == (10, 11)
        with pytest.raises(NotImplementedError, match="no reset_peak_memory_stats"):
            accelerator.reset_peak_memory_stats()


@out_of_tree
@pytest.mark.skipif(accelerator is not ours, reason="torch has the module")
def test_selecting_and_waiting(two_devices):
    state = two_devices()
    with pytest.raises(KeyError), accelerator.device_index(1):
        assert accelerator.current_device_index() == 1
        raise KeyError
    accelerator.set_device_index(-1)
    assert state["current"] == 0
    for device in (None, "toy", torch.device("toy:1")):
        accelerator.synchronize(device)
    assert state["waited_for"] == [None, None, 1]
    with pytest.raises(ValueError, match="cpu is not the current accelerator"):
        accelerator.synchronize("cpu")
    with pytest.raises(ValueError, match="with an index"):
        accelerator.set_device_index("toy")
