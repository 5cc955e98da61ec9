"""torch runs a convolution on whatever shards it is given, which is right for few of them."""

from __future__ import annotations

import functools
from typing import Any

from compatpatch import Edits, Patch

from ..checks import on_ranks
from ..dtensor import DTENSOR
from . import PLANNER


def apply(edits: Edits) -> None:
    import torch

    from ..dtensor._internals import dispatcher, set_handler

    for op in (torch.ops.aten.convolution.default, torch.ops.aten.convolution_backward.default):
        set_handler(edits, op, functools.partial(_convolve, dispatcher()._custom_op_handlers[op]))


def _convolve(native: Any, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    from ._call import bind
    from ._interception import routing

    return (native if _suits_halo_exchange(bind(op, args, kwargs)) else routing().run)(op, args, kwargs)


def _suits_halo_exchange(call: dict[str, Any]) -> bool:
    """Whether this is the case that torch's handler was written for: images split by width over all ranks."""
    import torch
    from torch.distributed.tensor import Replicate, Shard

    x, weight = call["input"], call["weight"]
    if getattr(x, "placements", None) != (Shard(3),) or x.ndim != 4 or call["transposed"]:
        return False
    ranks, window = torch.distributed.get_world_size(), weight.shape[-1]
    parameters = [weight, call["bias"]] if "bias" in call else [weight]
    wanted = call.get("output_mask")  # torch's handler drops the input's gradient, and before 2.7 insists on it
    handles_gradients = wanted is None or (list(wanted) == [False, True, True] and torch.__version__ >= "2.7")
    return (
        all(getattr(parameter, "placements", None) == (Replicate(),) for parameter in parameters)
        and handles_gradients
        and ranks > 1
        and x.device_mesh.mesh.tolist() == list(range(ranks))
        and x.shape[-1] % ranks == 0
        and 1 < window <= x.shape[-1] // ranks
        and (call["stride"][-1], call["dilation"][-1], 2 * call["padding"][-1] + 1) == (1, 1, window)
    )


@on_ranks(2)
def check(mesh: Any) -> None:
    import torch
    from torch.distributed.tensor import Replicate, Shard

    from ._examples import agree

    inputs = (torch.randn(1, 2, 4, 4), Shard(2)), (torch.randn(2, 2, 3, 3), Replicate()), (torch.randn(2), Replicate())
    agree(functools.partial(torch.conv2d, padding=1), mesh, *inputs)


PATCH = Patch(
    id="sharding.convolution",
    summary="Convolutions and their gradients are right for every placement.",
    symptom="Wrong numbers or shapes without an error from conv1d, conv2d, conv3d and their transposes.",
    at_risk="convolutions on DTensors that are Partial, or sharded other than by batch, and their gradients.",
    target=DTENSOR,
    requires=[PLANNER],
    apply=apply,
    check=check,
)
