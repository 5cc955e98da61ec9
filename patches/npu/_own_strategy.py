"""Runs an operator by the strategy that the program registered for it.

torch_npu's handlers will not do: they place keyword tensors by a table of their own, and some redistribute nothing.
"""

from __future__ import annotations

from typing import Any

from ..dtensor._dispatching import dispatch, plan_for
from ..dtensor._internals import dispatcher
from ..dtensor._local import local_of, move, spec_of
from ._attention import ATTENTION
from ._handler import Call, bind, common_mesh, map_tensors


def follow(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if op.overloadpacket.__name__ not in ATTENTION:
        return dispatch(op, args, kwargs)
    call = bind(op, args, kwargs)
    mesh = common_mesh(op, call, takes_plain_tensors=True)
    if mesh.get_coordinate() is None:
        return dispatch(op, args, kwargs)

    specs = map_tensors(lambda tensor: spec_of(tensor, mesh), call)
    plan = plan_for(op, tuple(specs.values())[: len(args)], {name: specs[name] for name in kwargs})
    wanted = iter(plan.inputs)
    local = map_tensors(lambda tensor: move(local_of(tensor), spec_of(tensor, mesh), next(wanted)), call)
    results = op(**{**local, "head_num": _local_heads(op, call, local)})
    return tuple(map(dispatcher().wrap, results, plan.outputs))


def _local_heads(op: Any, call: Call, local: Call) -> int:
    dim = call["input_layout"].upper().replace("H", "N").index("N")
    heads, rest = divmod(call["head_num"] * local["query"].shape[dim], call["query"].shape[dim])
    if rest:
        raise RuntimeError(f"The strategy of {op} shards the query in the middle of a head.")
    return heads
