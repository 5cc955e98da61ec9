"""Seeing the strategies that code outside torch registers, and calling them as this release does."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from compatpatch import Edits

from ._internals import propagator
from ._strategies import mesh_of


def on_registration(edits: Edits, notice: Callable[[Any], None]) -> None:
    """Call ``notice(op)`` for each operator with a strategy from outside torch, now and as more are registered."""

    def then_notice(register: Any) -> Any:
        def wrapper(self: Any, op_overload: Any, strategy_func: Any, *args: Any, **kwargs: Any) -> None:
            register(self, op_overload, strategy_func, *args, **kwargs)
            if self is propagator() and _is_from_outside(op_overload, strategy_func):
                notice(op_overload)

        return wrapper

    edits.wrap(type(propagator()), "register_op_strategy", then_notice)
    for op, strategy in list(propagator().op_strategy_funcs.items()):
        if _is_from_outside(op, strategy):
            notice(op)


def sharding_function(strategy: Any) -> Any:
    """The user's function, if the strategy is what `register_sharding` made of it."""
    if isinstance(strategy, functools.partial) and getattr(strategy.func, "__name__", "") == "custom_strategy":
        return strategy.args[0]
    return None


def is_static(op: Any, argument: int | str) -> bool:
    """Whether the registration makes the argument, given by position or by keyword, a part of torch's cache key."""
    info = propagator().op_to_schema_info.get(op)
    if info is None:
        return False
    return argument >= info.static_argnum if isinstance(argument, int) else argument in (info.static_kwargkey or ())


def may_decide_the_plan(argument: Any) -> bool:
    """For a declared argument: is it a dimension, a size, a flag or a mode, rather than a value to compute with?"""
    return not any(word in str(argument.type) for word in ("Tensor", "float", "number"))


def _is_from_outside(op: Any, strategy: Any) -> bool:
    function = sharding_function(strategy) or strategy
    while isinstance(function, functools.partial):
        function = function.func
    module = getattr(function, "__module__", None) or ""
    if module.startswith("torch."):  # one of torch's own, unless it was borrowed for another operator
        return op.__module__ not in ("torch._ops.aten", "torch._ops.prims")
    return not module.startswith(("compatpatch.patches.sharding.", "compatpatch.patches.npu."))


@functools.cache
def torch_passes_mesh() -> bool:
    """Whether this release calls strategies with ``(mesh, op_schema)``, as before 2.7."""
    strategies = propagator().op_strategy_funcs.values()
    own = next(strategy for strategy in strategies if getattr(strategy, "__module__", "").startswith("torch."))
    return "mesh" in inspect.signature(own).parameters


def takes_mesh(strategy: Callable[..., Any]) -> bool:
    """Whether the callback is written as ``(mesh, op_schema)``. One that does not show is taken to suit torch."""
    try:
        parameters = inspect.signature(strategy).parameters.values()
    except (TypeError, ValueError):
        return torch_passes_mesh()
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    required = sum(p.default is p.empty for p in positional)
    if required < 2 and any(p.kind is p.VAR_POSITIONAL for p in parameters):
        return torch_passes_mesh()
    return required == 2 or (len(positional) > 1 and positional[0].name == "mesh")


class EitherArity:
    """A strategy that can be called with or without the mesh."""

    def __init__(self, strategy: Callable[..., Any]) -> None:
        self.strategy = strategy
        self._takes_mesh = takes_mesh(strategy)

    def __call__(self, *args: Any) -> Any:
        op_schema = args[-1]
        return self.strategy(mesh_of(op_schema), op_schema) if self._takes_mesh else self.strategy(op_schema)
