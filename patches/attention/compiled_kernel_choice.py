"""dynamo captures `with sdpa_kernel(...)` from torch 2.6, and every way to pass its arguments from 2.9."""

from __future__ import annotations

from compatpatch import Edits, Patch


def apply(edits: Edits) -> None:
    from . import _capture

    _capture.install(edits)


def check() -> None:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    def choose(x: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel([SDPBackend.MATH], True):
            return x + 1

    assert torch.compile(choose, backend="eager", fullgraph=True)(torch.ones(())) == 2
    assert torch.backends.cuda.flash_sdp_enabled()


PATCH = Patch(
    id="attention.compiled-kernel-choice",
    summary="`torch.compile` captures `with sdpa_kernel(...)` without a graph break.",
    symptom="Unsupported or AssertionError from torch.compile(fullgraph=True), at `with sdpa_kernel(...)`",
    target="torch._dynamo",
    gate={"torch": "<2.9"},
    requires=["attention.kernel-priority"],
    apply=apply,
    check=check,
)
