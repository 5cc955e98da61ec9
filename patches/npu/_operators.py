"""Finds torch_npu's operators by name, and gives them their rules."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import torch

from compatpatch import Edits

from ..dtensor._internals import Handler, dispatcher, propagator, set_handler
from ..dtensor._registration import EitherArity, sharding_function
from . import _adam, _experts, _layers, _loss

RULES: dict[str, Mapping[str, Any]] = {
    "rms_norm": _layers.RMS_NORM,
    "swiglu": _layers.SWIGLU,
    "rotary": _layers.ROTARY,
    "token_permutation": _experts.TOKEN_PERMUTATION,
    "grouped_matmul": _experts.GROUPED_MATMUL,
    "cross_entropy": _loss.CROSS_ENTROPY,
    "adam_w": _adam.ADAM_W,
}


def find(name: str) -> Any:
    """The operator ``name`` or ``name.overload``, or None if this wheel lacks it."""
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.npu, packet, None), overload or "default", None)


def has_rule(op: Any) -> bool:
    tables = ("op_strategy_funcs", "op_to_rules", "op_single_dim_strategy_funcs")
    return op in dispatcher()._custom_op_handlers or any(op in getattr(propagator(), table, ()) for table in tables)


def install(edits: Edits, rules: Mapping[str, Any]) -> None:
    for name, rule in rules.items():
        op = find(name)
        if op is not None and not _is_the_programs(dispatcher()._custom_op_handlers.get(op)):
            set_handler(edits, op, _giving_way(rule))


def _giving_way(rule: Handler) -> Handler:
    """The rule, until the program registers a strategy for the operator, which it may do at any time."""

    def handler(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not _is_the_programs(propagator().op_strategy_funcs.get(op)):
            return rule(op, args, kwargs)
        from ._own_strategy import follow

        return follow(op, args, kwargs)

    return handler


def _is_the_programs(function: Any) -> bool:
    """Whether there is a strategy or a handler, and it is neither torch_npu's nor ours."""
    if isinstance(function, EitherArity):
        return _is_the_programs(function.strategy)
    if isinstance(function, functools.partial):
        return _is_the_programs(sharding_function(function) or function.func)
    module = getattr(function, "__module__", None) or ""
    return function is not None and not module.startswith(("torch_npu.", "compatpatch."))
