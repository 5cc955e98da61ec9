"""Finds torch_npu's operators by name, and gives them their rules."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from compatpatch import Edits

from ..dtensor._internals import dispatcher, propagator, set_handler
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
        if op is not None:
            set_handler(edits, op, rule)
