"""`register_sharding`: a strategy written as pairs of output and input placements for one mesh dimension."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from torch.distributed.tensor._op_schema import RuntimeSchemaInfo
from torch.distributed.tensor._ops import utils

from ._internals import propagator
from ._strategies import as_specs, is_inplace, leaves, mesh_of

__all__ = ["register_sharding"]


def register_sharding(op: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a function that lists the ``(output placements, input placements)`` that the operators accept.

    It gets the operator's arguments with a spec in place of each tensor. None stands for what is no tensor.
    """

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        for overload in op if isinstance(op, list) else [op]:
            # The function sees every argument, so any but a float may decide the plan. Floats change at every step.
            deciding = [(i, a) for i, a in enumerate(overload._schema.arguments) if _may_decide(str(a.type))]
            first = min((i for i, a in deciding if not a.kwarg_only), default=len(overload._schema.arguments))
            info = RuntimeSchemaInfo(first, [a.name for _, a in deciding if a.kwarg_only] or None, needs_pytree=True)
            propagator().register_op_strategy(overload, functools.partial(custom_strategy, function), info)
        return function

    return register


def _may_decide(type_name: str) -> bool:
    return not any(word in type_name for word in ("Tensor", "float", "number"))


def custom_strategy(function: Callable[..., Any], *arguments: Any) -> Any:
    """Expand what the function lists. The last argument is the `OpSchema`."""
    op_schema = arguments[-1]
    keywords = {name: as_specs(value) for name, value in op_schema.kwargs_schema.items()}
    listed = function(*map(as_specs, op_schema.args_schema), **keywords)
    pairs = [(list(leaves(outputs)), list(leaves(inputs))) for outputs, inputs in listed]
    if not pairs:
        raise RuntimeError(f"The sharding function of {op_schema.op} lists no placements for this call.")
    return utils.expand_to_full_mesh_op_strategy(
        mesh_of(op_schema),
        op_schema,
        [outputs + inputs for outputs, inputs in pairs],
        input_index=len(pairs[0][0]),
        inplace_op=is_inplace(op_schema.op),
    )
