"""Before torch 2.11 sharding a layer by rows or columns makes its frozen parameters trainable."""

from __future__ import annotations

from typing import Any

from compatpatch import Edits, Patch

from ..checks import on_ranks
from . import PARALLEL, wrap_partitioning


def _keep_frozen(original: Any) -> Any:
    def partition(style: Any, name: str, module: Any, device_mesh: Any) -> None:
        frozen = [name for name, param in module.named_parameters() if not param.requires_grad]
        original(style, name, module, device_mesh)
        for frozen_name in frozen:
            module.get_parameter(frozen_name).requires_grad_(False)

    return partition


def apply(edits: Edits) -> None:
    wrap_partitioning(edits, _keep_frozen)


@on_ranks(2)
def check(mesh: Any) -> None:
    import torch
    from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

    layer = torch.nn.Linear(2, 2)
    layer.weight.requires_grad_(False)
    parallelize_module(layer, mesh, ColwiseParallel())
    assert layer.bias.requires_grad and not layer.weight.requires_grad


PATCH = Patch(
    id="parallel.frozen-parameters",
    summary="`ColwiseParallel` and `RowwiseParallel` leave frozen parameters frozen.",
    symptom="Frozen weights are trained after `parallelize_module`, with no error.",
    target=PARALLEL,
    gate={"torch": "<2.11"},
    at_risk="training with parameters that were frozen before `parallelize_module`",
    apply=apply,
    check=check,
)
