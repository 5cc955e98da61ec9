"""Puts `_routing` between DTensor's dispatcher and its planning.

Planning happens on a miss in torch's cache, so a call that torch keeps costs nothing more from the second time on.
"""

from __future__ import annotations

import copy
import functools
from typing import Any

import torch
from torch.distributed.tensor import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import RuntimeSchemaInfo

from compatpatch import Edits

from ..dtensor._internals import Handler, dispatcher, propagator

_SLOW_PATH = "_propagate_op_sharding_dispatch_slow_path"
_TAKE_ONLY_LISTS = tuple(
    f"aten::{stem}"
    for stems in (
        "_foreach_ _fused_sgd _fused_ada _chunk_cat block_diag",
        "einsum concat hstack vstack dstack column_stack linalg_multi_dot meshgrid broadcast_tensors",  # in inference
    )
    for stem in stems.split()
)
_JOIN_INTO_OUT = "aten::cat.out", "aten::stack.out", "aten::_chunk_cat.out"


class TakenOver(NotImplementedError):
    """Carries a call out of torch's Python dispatcher before anything has run."""

    def __init__(self, op: Any, handler: Handler) -> None:
        self.op, self.handler = op, handler

    def __str__(self) -> str:
        return f"Operator {self.op} is planned by compatpatch, and only when it is called."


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
        if torch.__version__ < "2.12":
            _reveal_lists(edits)
    else:
        _intercept_in_python(edits)


def _reveal_lists(edits: Edits) -> None:
    """The C++ dispatcher looks for DTensors in a list only if told to, and fails before planning if it finds none."""
    from ._adapter import has_rule

    for name in torch._C._dispatch_get_all_op_names():
        if name in _JOIN_INTO_OUT or (name.startswith(_TAKE_ONLY_LISTS) and not name.endswith("out")):
            packet, _, overload = name.removeprefix("aten::").partition(".")
            op = getattr(getattr(torch.ops.aten, packet), overload or "default")
            if op not in propagator().op_to_schema_info and not has_rule(op):
                edits.set_item(propagator().op_to_schema_info, op, RuntimeSchemaInfo(needs_pytree=True))


def _plan_or_run(plan: Any) -> Any:
    """From 2.10 the dispatcher is in C++, and takes whatever is not a plan as the call's result."""

    def wrapper(self: Any, op: Any, args: Any, kwargs: Any, info: Any, *rest: Any, **more: Any) -> Any:
        verdict = routing().review(info.schema, functools.partial(plan, self, op, args, kwargs, info, *rest, **more))
        return verdict(op, args, kwargs) if callable(verdict) else verdict

    return wrapper


def _with_own_specs(schema: Any) -> Any:
    """Planning writes the result's shape into the output spec, and a rule such as `select`'s gives its input's."""

    def own(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(own, value))
        return copy.copy(value) if isinstance(value, DTensorSpec) else value

    return type(schema)(schema.op, own(schema.args_schema), schema.kwargs_schema, schema.schema_info)


def _intercept_in_python(edits: Edits) -> None:
    plan = propagator().propagate_op_sharding_non_cached

    def plan_or_leave(schema: Any) -> Any:
        verdict = routing().review(schema, lambda: plan(_with_own_specs(schema)))
        if callable(verdict):
            raise TakenOver(schema.op, verdict)
        return verdict

    # torch's method is this one call. Standing in for it, where a wrapper would add a frame, keeps other calls free.
    def __torch_dispatch__(cls: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return DTensor._op_dispatcher.dispatch(func, args, kwargs or {})
        except TakenOver as taken_over:
            handler = taken_over.handler
        except Exception as error:
            if not routing().rescues(func, error):
                raise
            handler = routing().run
        return handler(func, args, kwargs or {})

    cache = propagator().propagate_op_sharding
    make_cache: Any = type(cache) if hasattr(cache, "cache") else functools.lru_cache(None)
    edits.set(propagator(), "propagate_op_sharding_non_cached", plan_or_leave)
    edits.set(propagator(), "propagate_op_sharding", make_cache(plan_or_leave))
    edits.set(DTensor, "__torch_dispatch__", classmethod(torch._disable_dynamo(__torch_dispatch__)))
