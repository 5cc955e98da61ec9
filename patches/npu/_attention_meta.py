"""The shapes of the fused attention's results, for tracing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ._attention import gradients_of, sizes_of
from ._handler import bind
from ._plan import PLACEHOLDER

_STATISTICS_WIDTH = 8


def forward(op: Any, original: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    call = bind(op, args, kwargs)
    results = original(*args, **kwargs)
    query, layout, sizes = call["query"], call["input_layout"].upper(), sizes_of(call)
    if sizes:
        shape, rows = sizes.output, (sizes.batch, sizes.heads, query.shape[layout.index("S")])
    elif layout == "TND":
        shape, rows = (*query.shape[:-1], call["value"].shape[-1]), query.shape[:-1]
    else:
        return results
    output, *statistics = results[:3]
    return output.new_empty(shape), *(each.new_empty((*rows, _STATISTICS_WIDTH)) for each in statistics), *results[3:]


def backward(op: Any, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    call = bind(op, args, kwargs)

    def gradient(name: str) -> Any:
        tensor = call.get(name)
        if tensor is not None:
            return tensor.new_empty(tensor.shape)
        return call["query"].new_empty(PLACEHOLDER).float() if name == "sink" else None

    return tuple(map(gradient, gradients_of(op)))
