"""`register_sharding`: a strategy written as pairs of output and input placements for one mesh dimension."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from torch.distributed.tensor._op_schema import RuntimeSchemaInfo
from torch.distributed.tensor._ops import utils

from ._internals import propagator
from ._registration import may_decide_the_plan
from ._strategies import as_specs, is_inplace, leaves, mesh_of

__all__ = ["register_sharding"]


def register_sharding(op: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a function that lists the ``(output placements, input placements)`` that the operators accept.

    It gets the operator's arguments with a spec in place of each tensor. None stands for what is no tensor.
    """

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        for overload in op if isinstance(op, list) else [op]:
            arguments = overload._schema.arguments
            first = next((i for i, argument in enumerate(arguments) if may_decide_the_plan(argument)), len(arguments))
            info = RuntimeSchemaInfo(first, needs_pytree=True)
            propagator().register_op_strategy(overload, functools.partial(custom_strategy, function), info)
        return function

    return register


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
