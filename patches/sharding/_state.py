"""Which families and corrections are switched on."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch

from compatpatch import Edits

from ..dtensor._internals import Handler, forget_plans
from ._faults import Fault


@dataclass
class State:
    families: dict[str, bool] = field(default_factory=dict)
    corrections: dict[Fault, bool] = field(default_factory=dict)
    gradient_constants: bool = False
    taken_over: dict[Any, Handler] = field(default_factory=dict)
    """What runs each call that torch has been found unfit for, under torch's own cache keys."""


STATE = State()


_FORMULAS_WITH_CONSTANTS = "Max Min Sort Topk Kthvalue Mode Median Nanmedian Cummax Cummin Cumprod Unbind"


def expects_constants() -> bool:
    """Whether one of torch's gradient formulas is running whose plain tensors are the same on every rank."""
    node = torch._C._current_autograd_node()
    if not STATE.gradient_constants or node is None or isinstance(node, torch.autograd.function.BackwardCFunction):
        return False
    return node.name().partition("Backward")[0] in _FORMULAS_WITH_CONSTANTS.split()


def switch_on(edits: Edits, table: dict[Any, bool], key: object) -> None:
    edits.set_item(table, key, True)
    edits.on_revert(STATE.taken_over.clear)
    forget_plans(edits)
