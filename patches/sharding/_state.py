"""Which families and corrections are switched on."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from compatpatch import Edits

from ..dtensor._internals import forget_plans
from ._faults import Fault


@dataclass
class State:
    families: dict[str, bool] = field(default_factory=dict)
    corrections: dict[Fault, bool] = field(default_factory=dict)
    taken_over: set[Any] = field(default_factory=set)
    """The calls that torch has been found unfit for, under its own cache keys."""


STATE = State()


def switch_on(edits: Edits, table: dict[Any, bool], key: object) -> None:
    edits.set_item(table, key, True)
    edits.on_revert(STATE.taken_over.clear)
    forget_plans(edits)
