"""DTensor's dispatcher and propagator, the same on every release."""

from __future__ import annotations

from typing import Any

import torch
from torch.distributed.tensor import DTensor

from compatpatch import Edits


def dispatcher() -> Any:
    return DTensor._op_dispatcher


def propagator() -> Any:
    return dispatcher().sharding_propagator


def clear_caches() -> None:
    """Forget the plans that the calling thread has cached."""
    cache = propagator().propagate_op_sharding
    getattr(cache, "cache", cache).cache_clear()  # per thread, behind a wrapper, since 2.5
    getattr(torch._C, "_clear_DTensor_sharding_propagator_cache", lambda: None)()


def forget_plans(edits: Edits) -> None:
    """Clear the caches now and on revert. For every patch that changes how an operator is planned."""
    clear_caches()
    edits.on_revert(clear_caches)
