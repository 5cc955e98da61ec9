"""DTensor's dispatcher and propagator, the same on every release."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from compatpatch import Edits

Handler = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]

_our_handlers: dict[Any, Handler] = {}
_tables: dict[int, dict[Any, Handler]] = {}  # each dictionary that we have written to, as it may be put back


def dispatcher() -> Any:
    return DTensor._op_dispatcher


def propagator() -> Any:
    return dispatcher().sharding_propagator


def is_tracing() -> bool:
    """Whether calls run on fake tensors, whose sizes may be symbolic and so cannot be part of a cache key."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


def _plan_cache() -> Any:
    cache = propagator().propagate_op_sharding
    return getattr(cache, "cache", cache)  # per thread, behind a wrapper, since 2.5


def clear_caches() -> None:
    """Forget the plans that the calling thread has cached."""
    _plan_cache().cache_clear()
    getattr(torch._C, "_clear_DTensor_sharding_propagator_cache", lambda: None)()


def forget_plans(edits: Edits) -> None:
    """Clear the caches now and on revert. For every patch that changes how an operator is planned."""
    if edits.late and torch.distributed.is_initialized():
        edits.too_late("it came after the process group: earlier results stand, and other threads keep their plans")
    clear_caches()
    edits.on_revert(clear_caches)


def wrap_redistribution(edits: Edits, make_wrapper: Callable[[Any], Any]) -> None:
    """Wrap `redistribute_local_tensor`, also where another patch has left the dispatcher with torch's own."""
    from torch.distributed.tensor import _dispatch, _redistribute

    name = "redistribute_local_tensor"
    if getattr(_dispatch, name) is not getattr(_redistribute, name):
        edits.set(_dispatch, name, make_wrapper(getattr(_dispatch, name)))
    edits.wrap(_redistribute, name, make_wrapper)


def set_handler(edits: Edits, op: Any, handler: Handler) -> None:
    """Have ``handler(op, args, kwargs)`` run in place of DTensor's dispatch, for this operator alone."""
    table = dispatcher()._custom_op_handlers
    _tables[id(table)] = table
    before = table.get(op)

    def remove_from_copies() -> None:
        for other in (*_tables.values(), dispatcher()._custom_op_handlers):
            if other.get(op) is handler:
                other.pop(op) if before is None else other.update({op: before})

    edits.on_revert(remove_from_copies)
    edits.set_item(table, op, handler)
    edits.set_item(_our_handlers, op, handler)


def restore_handlers(table: dict[Any, Handler]) -> None:
    """Put back those of our handlers that someone has dropped from the table."""
    for op in _our_handlers.keys() - table.keys():
        _tables[id(table)] = table
        table[op] = _our_handlers[op]
