"""`ExplicitRedistributionContext`, for the releases before 2.10."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.utils._pytree import tree_leaves

from .._runtime import IMPLICIT_MOVE
from .._runtime.placements import needs_collective

if TYPE_CHECKING:
    from torch.distributed.tensor._op_schema import OpInfo, OpSchema

logger = logging.getLogger("torch.distributed.tensor._utils")


class _Entered(threading.local):
    def __init__(self) -> None:
        self.contexts: list[ExplicitRedistributionContext] = []


_entered = _Entered()


class ExplicitRedistributionContext:
    """Forbids operators to redistribute their inputs on this thread. `DTensor.redistribute` stays allowed.

    Only moves that communicate count, unless `strict`. `mode="warn"` logs them in place of raising. The innermost
    context decides, so `enable=False` lifts an outer one.
    """

    def __init__(self, enable: bool = True, strict: bool = False, mode: str = "raise") -> None:
        if mode not in ("raise", "warn"):
            raise RuntimeError(f"Invalid mode {mode}")
        self._enable, self._strict, self._mode = enable, strict, mode

    def __enter__(self) -> ExplicitRedistributionContext:
        _entered.contexts.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.contexts.pop()

    @classmethod
    def observe_redistribution(cls, src_spec: DTensorSpec, dst_spec: DTensorSpec, message: object) -> None:
        if not _entered.contexts:
            return
        context = _entered.contexts[-1]
        if context._enable and (context._strict or needs_collective(src_spec.placements, dst_spec.placements)):
            if context._mode == "raise":
                raise RuntimeError(message)
            logger.warning(message)


def observing(redistribute_local_args: Callable[..., None]) -> Callable[..., None]:
    def wrapper(op_info: OpInfo, suggested_input_schema: OpSchema, *flag: bool, **named_flag: Any) -> None:
        if _entered.contexts:
            op, wanted = suggested_input_schema.op, suggested_input_schema.args_schema
            for have, want in zip(op_info.flat_args_schema, tree_leaves(wanted) if op_info.args_tree_spec else wanted):
                if isinstance(have, DTensorSpec) and have.placements != want.placements:
                    ExplicitRedistributionContext.observe_redistribution(have, want, IMPLICIT_MOVE.format(op))
        redistribute_local_args(op_info, suggested_input_schema, *flag, **named_flag)

    return wrapper
