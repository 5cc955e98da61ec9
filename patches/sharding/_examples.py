"""Helpers for the checks and tests of this folder."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor
from torch.utils._pytree import tree_map_only


def spread(tensor: Any, mesh: Any, placements: Sequence[Any]) -> Any:
    """Distribute without a collective. Of a Partial tensor, no rank holds the true value, and the sum is exact."""
    local = tensor.detach()
    for placement, rank, ranks in zip(placements, mesh.get_coordinate(), mesh.shape):
        if hasattr(placement, "split_factor"):
            pieces = local.chunk(ranks * placement.split_factor, placement.dim)
            local = torch.cat(pieces[rank::ranks], placement.dim)
        elif placement.is_shard():
            size = local.shape[placement.dim]
            piece = -(-size // ranks)
            start = min(rank * piece, size)
            local = local.narrow(placement.dim, start, min(piece, size - start))
        elif placement.is_partial():
            local = local * (-1 if rank else ranks)
    local = local.clone(memory_format=torch.contiguous_format)
    stride = torch.empty(tensor.shape, device="meta").stride()
    distributed = DTensor.from_local(local, mesh, placements, run_check=False, shape=tensor.shape, stride=stride)
    return distributed.requires_grad_(tensor.requires_grad)


def agree(function: Callable[..., Any], mesh: Any, *inputs: tuple[Any, ...], **tolerances: float) -> Any:
    """Assert that `function` does on DTensors what it does on one device, to its inputs too, and return its result.

    Each input is a tensor followed by its placements.
    """
    plain = [tensor.detach().clone().requires_grad_(tensor.requires_grad) for tensor, *_ in inputs]
    distributed = [spread(tensor, mesh, placements) for tensor, *placements in inputs]
    expected, actual = function(*plain), function(*distributed)
    whole = tree_map_only(DTensor, lambda x: x.detach().full_tensor(), (actual, distributed))
    torch.testing.assert_close(whole, (expected, plain), equal_nan=True, **tolerances)
    return actual
