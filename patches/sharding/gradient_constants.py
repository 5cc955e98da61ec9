"""Some of torch's gradient formulas start from a plain tensor of zeros or ones, which DTensor then rejects."""

from __future__ import annotations

from typing import Any

from compatpatch import Edits, Patch

from ..checks import on_ranks
from ..dtensor import DTENSOR
from . import PLANNER


def apply(edits: Edits) -> None:
    import torch

    from ..dtensor._internals import set_handler
    from ._interception import dispatches_in_cpp
    from ._state import STATE

    edits.set(STATE, "gradient_constants", True)
    if dispatches_in_cpp():  # which raises before any Python code sees the call, unless that is a handler
        for op in (torch.ops.aten.scatter.src, torch.ops.aten.scatter_add.default):
            set_handler(edits, op, _scatter)


def _scatter(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    from ..dtensor._dispatching import dispatch
    from ._adapter import has_foreign_rule
    from ._interception import routing

    return (dispatch if has_foreign_rule(op) else routing().run)(op, args, kwargs)


@on_ranks(2)
def check(mesh: Any) -> None:
    import torch
    from torch.distributed.tensor import Replicate

    from ._examples import agree

    x = torch.randn(4, 3, requires_grad=True)
    agree(lambda x: torch.autograd.grad(x.topk(2)[0].square().sum(), x), mesh, (x, Replicate()))


PATCH = Patch(
    id="sharding.gradient-constants",
    summary="`sort`, `topk`, `max(dim)`, `median` and the scans have gradients.",
    symptom="RuntimeError: aten.scatter.src: got mixed torch.Tensor and DTensor",
    target=DTENSOR,
    gate={"torch": "<2.12"},
    requires=[PLANNER],
    apply=apply,
    check=check,
)
