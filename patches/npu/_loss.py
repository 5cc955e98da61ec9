"""`npu_cross_entropy_loss` and its gradient, split by row."""

from __future__ import annotations

from typing import Any

import torch
from torch.distributed import _functional_collectives as collectives

from ._handler import Call, Rule, Share
from ._plan import SUM, Cut, Split


def _splits(op: Any, call: Call) -> list[Split]:
    if call.get("return_zloss") or call.get("lse_square_scale_for_zloss"):
        return []  # documented as not yet in effect, so there is no formula to hold a split to
    reduction = call.get("reduction", "mean")
    rows = Cut(0, call["target"].shape[0])
    inputs = {
        **dict.fromkeys(("input", "log_prob", "target", "lse_for_zloss"), 0),
        **dict.fromkeys(("grad_loss", "grad_zloss"), 0 if reduction == "none" else None),
        "weight": None,
    }
    loss = rows if reduction == "none" else SUM if reduction == "sum" else None
    return [Split("rows", inputs, [rows] if "grad_loss" in call else [loss, rows, loss, rows])]


def _run(op: Any, call: Call, local: Call, share: Share) -> Any:
    """A mean is over the targets that count, so each rank's mean is weighted by how many of them it holds."""
    mesh_dims = share.plan.mesh_dims("rows")
    if not mesh_dims or local.get("reduction", "mean") != "mean":
        return op(**local)

    def total(value: Any) -> Any:
        for dim in mesh_dims:
            value = collectives.wait_tensor(collectives.all_reduce(value, "sum", (share.mesh, dim)))
        return value

    weight = _weight_of_targets(local)
    if "grad_loss" in local:
        grad_loss = local["grad_loss"]
        gradient = op(**{**local, "grad_loss": (grad_loss * (weight / total(weight))).to(grad_loss.dtype)})
        return gradient.masked_fill(weight == 0, 0)  # the mean of nothing is NaN
    loss, *others = op(**local)
    both = total(torch.cat([(loss.flatten() * weight).masked_fill(weight == 0, 0), weight]))
    return ((both[0] / both[1]).to(loss.dtype).reshape(loss.shape), *others)


def _weight_of_targets(local: Call) -> Any:
    target, weight = local["target"], local.get("weight")
    counts = target != local.get("ignore_index", -100)
    each = counts if weight is None else weight[target * counts] * counts
    return each.sum(0, keepdim=True, dtype=torch.float32)


CROSS_ENTROPY = {"npu_cross_entropy_loss": Rule(_splits, _run), "npu_cross_entropy_loss_backward": Rule(_splits, _run)}
