"""Copies of a state dict that training cannot change while they are being saved."""

from __future__ import annotations

import copy
import dataclasses
import weakref
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch.distributed._tensor import DTensor
from torch.distributed.checkpoint.staging import AsyncStager

StateDict = dict[str, Any]
_PINNED_FOR_ALL_DEVICES = 1  # cudaHostRegisterPortable


@dataclasses.dataclass
class StagingOptions:
    use_pinned_memory: bool = True
    use_shared_memory: bool = True
    use_async_staging: bool = True
    use_non_blocking_copy: bool = True


class DefaultStager(AsyncStager):
    """Copies a state dict to the CPU. With `use_async_staging` it does so on a thread, and returns a future."""

    def __init__(self, config: StagingOptions | None = None) -> None:
        self._config = config or StagingOptions()
        self._thread = ThreadPoolExecutor(1) if self._config.use_async_staging else None
        self._latest: Future[StateDict] | None = None

    def stage(self, state_dict: StateDict) -> StateDict | Future[StateDict]:
        if self._thread is None:
            return self._stage(state_dict)
        self._latest = self._thread.submit(self._stage, state_dict)
        return self._latest

    def synchronize_staging(self) -> None:
        if self._latest is not None:
            self._latest.result()

    def close(self) -> None:
        if self._thread is not None:
            self._thread.shutdown()
        self._latest = None

    def _stage(self, state_dict: StateDict) -> StateDict:
        config = self._config
        pin = config.use_pinned_memory and torch.cuda.is_available()
        devices: set[torch.device] = set()

        def to_cpu(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.device not in devices:
                devices.add(tensor.device)
                _synchronize(tensor.device)  # the caller's stream may not be this thread's
            buffer = _buffer_for(tensor, pin, config.use_shared_memory)
            return buffer.copy_(tensor, non_blocking=config.use_non_blocking_copy and tensor.is_cuda)

        staged = snapshot(state_dict, to_cpu)
        for device in devices:
            _synchronize(device)
        return staged


def _buffer_for(tensor: torch.Tensor, pin: bool, share: bool) -> torch.Tensor:
    buffer = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=pin and not share)
    if share and buffer.numel():
        buffer.share_memory_()
        if pin:  # the allocator of pinned memory cannot share it
            runtime, address = torch.cuda.cudart(), buffer.data_ptr()
            torch.cuda.check_error(runtime.cudaHostRegister(address, buffer.nbytes, _PINNED_FOR_ALL_DEVICES))
            weakref.finalize(buffer.untyped_storage(), runtime.cudaHostUnregister, address).atexit = False
    return buffer


def _synchronize(device: torch.device) -> None:
    if device.type in ("cuda", "xpu", torch._C._get_privateuse1_backend_name()):
        getattr(torch, device.type).synchronize(device)


def _to_cpu(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to("cpu", copy=True)


def snapshot(state_dict: StateDict, to_cpu: Callable[[torch.Tensor], torch.Tensor] = _to_cpu) -> StateDict:
    """A deep copy with its tensors on the CPU. `to_cpu` copies plain tensors and the shards of DTensors."""
    copies: dict[int, object] = {}
    for key, tensor in {id(tensor): tensor for tensor in _tensors(state_dict)}.items():
        local = tensor._local_tensor if isinstance(tensor, DTensor) else tensor
        if type(local) in (torch.Tensor, torch.nn.Parameter):
            staged = to_cpu(local.detach()) if local.layout == torch.strided else _to_cpu(local.detach())
            copies[key] = staged if local is tensor else DTensor(staged, tensor._spec, requires_grad=False)
        elif tensor.device.type != "cpu":
            copies[key] = tensor.to("cpu")
    return copy.deepcopy(state_dict, copies)


def _tensors(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (Mapping, list, tuple)):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(inner)
