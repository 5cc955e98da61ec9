"""Puts `_routing` between DTensor's dispatcher and its planning.

Planning happens on a miss in torch's cache, so a call that torch keeps costs nothing more from the second time on.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from compatpatch import Edits

from ..dtensor._internals import dispatcher, propagator

_SLOW_PATH = "_propagate_op_sharding_dispatch_slow_path"


class TakenOver(NotImplementedError):
    """Carries a call out of torch's Python dispatcher before anything has run."""


@functools.cache
def routing() -> Any:
    """The rules load when the first call is planned, so that importing DTensor stays quick."""
    from . import _routing

    return _routing


def dispatches_in_cpp() -> bool:
    return hasattr(dispatcher(), _SLOW_PATH)


def intercept(edits: Edits) -> None:
    if dispatches_in_cpp():
        edits.wrap(type(dispatcher()), _SLOW_PATH, _plan_or_run)
    else:
        _intercept_in_python(edits)


def _plan_or_run(plan: Any) -> Any:
    """From 2.10 the dispatcher is in C++, and takes whatever is not a plan as the call's result."""

    def wrapper(self: Any, op: Any, args: Any, kwargs: Any, info: Any, *rest: Any, **more: Any) -> Any:
        plan_natively = functools.partial(plan, self, op, args, kwargs, info, *rest, **more)
        if routing().rule_for(op) is None:
            return plan_natively()
        sharding = routing().review(info.schema, plan_natively)
        return routing().run(op, args, kwargs) if sharding is None else sharding

    return wrapper


def _intercept_in_python(edits: Edits) -> None:
    plan = propagator().propagate_op_sharding_non_cached

    def plan_or_leave(schema: Any) -> Any:
        sharding = routing().review(schema, lambda: plan(schema))
        if sharding is None:
            raise TakenOver(f"Operator {schema.op} is planned by compatpatch, and only when it is called.")
        return sharding

    # torch's method is this one call. Standing in for it, where a wrapper would add a frame, keeps other calls free.
    def __torch_dispatch__(cls: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return DTensor._op_dispatcher.dispatch(func, args, kwargs or {})
        except Exception as error:
            if not isinstance(error, TakenOver) and not routing().rescues(func, error):
                raise
        return routing().run(func, args, kwargs or {})

    cache = propagator().propagate_op_sharding
    make_cache: Any = type(cache) if hasattr(cache, "cache") else functools.lru_cache(None)
    edits.set(propagator(), "propagate_op_sharding_non_cached", plan_or_leave)
    edits.set(propagator(), "propagate_op_sharding", make_cache(plan_or_leave))
    edits.set(DTensor, "__torch_dispatch__", classmethod(torch._disable_dynamo(__torch_dispatch__)))
