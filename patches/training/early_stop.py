"""Since torch 2.9 `checkpoint` takes `early_stop`. Before, it passed the keyword on to the checkpointed function."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from compatpatch import Edits, Patch

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import CheckpointWrapper

_CHECKPOINT = "torch.utils.checkpoint"
_WRAPPER = "torch.distributed.algorithms._checkpoint.checkpoint_wrapper"


def _lists_early_stop(function: Callable[..., object]) -> bool:
    try:
        return "early_stop" in inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):
        return False


def _accept_early_stop(original: Callable[..., object]) -> Callable[..., object]:
    def checkpoint(function: Callable[..., object], *args: object, **kwargs: object) -> object:
        # Where the function has a parameter of that name, the program was written for this release.
        if "early_stop" not in kwargs or _lists_early_stop(function) or kwargs.pop("early_stop"):
            return original(function, *args, **kwargs)
        with sys.modules[_CHECKPOINT].set_checkpoint_early_stop(False):
            return original(function, *args, **kwargs)

    return checkpoint


def apply(edits: Edits) -> None:
    # torch.compile knows `checkpoint` by identity. It is a shell that turns the compiler off: change what it calls.
    shell = sys.modules[_CHECKPOINT].checkpoint
    (cell,) = (cell for cell in shell.__closure__ if cell.cell_contents is shell.__wrapped__)
    edits.set(cell, "cell_contents", _accept_early_stop(shell.__wrapped__))


def _hide_early_stop_from_the_compiler(original: Callable[..., None]) -> Callable[..., None]:
    import torch

    def __init__(self: CheckpointWrapper, mod: nn.Module, *args: object, **kwargs: object) -> None:
        has_own_function = kwargs.get("checkpoint_fn") or any(args[1:2])
        if "early_stop" not in kwargs or has_own_function or _lists_early_stop(mod):
            return original(self, mod, *args, **kwargs)
        early_stop = kwargs.pop("early_stop")
        original(self, mod, *args, **kwargs)
        checkpoint = self.checkpoint_fn

        def checkpoint_fn(*args: object, **kwargs: object) -> object:
            if torch.compiler.is_compiling():  # the compiler decides for itself what to recompute
                return checkpoint(*args, **kwargs)
            return checkpoint(*args, early_stop=early_stop, **kwargs)

        self.checkpoint_fn = checkpoint_fn

    return __init__


def check() -> None:
    import torch
    from torch.utils.checkpoint import DefaultDeviceType, checkpoint

    DefaultDeviceType.set_device_type("cpu")  # torch_npu makes it the NPU, which recomputing would then start

    def function(x: Tensor) -> Tensor:
        y = x.sin().sin()
        finished.append(True)
        return y

    for early_stop, runs in ((True, 1), (False, 2)):
        finished: list[bool] = []
        checkpoint(function, torch.ones((), requires_grad=True), use_reentrant=False, early_stop=early_stop).backward()
        assert len(finished) == runs


def check_compiled() -> None:
    import torch
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    block = checkpoint_wrapper(torch.nn.ReLU(), early_stop=False)
    assert torch.compile(block, backend="eager", fullgraph=True)(-torch.ones(())) == 0


def probe() -> bool:
    return not _lists_early_stop(sys.modules[_CHECKPOINT].checkpoint)


PATCHES = [
    Patch(
        id="training.early-stop",
        summary="`torch.utils.checkpoint.checkpoint` honours `early_stop`.",
        symptom="TypeError: TransformerBlock.forward() got an unexpected keyword argument 'early_stop'; or "
        "ValueError: Unexpected keyword arguments: early_stop",
        target=_CHECKPOINT,
        gate={"torch": "<2.9"},
        probe=probe,
        apply=apply,
        check=check,
    ),
    Patch(
        id="training.early-stop-compiled",
        summary="A module wrapped by `checkpoint_wrapper(early_stop=...)` compiles.",
        symptom="torch.compile fails inside a checkpointed module, on the keyword 'early_stop'.",
        target=_WRAPPER,
        gate={"torch": "<2.9"},
        requires=["training.early-stop"],
        probe=probe,
        apply=lambda edits: edits.wrap(
            sys.modules[_WRAPPER], "CheckpointWrapper.__init__", _hide_early_stop_from_the_compiler
        ),
        check=check_compiled,
    ),
]
