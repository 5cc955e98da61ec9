"""Turns an operator's strategy into a placement for every tensor of a call, wherever in the call it stands."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._subclasses import FakeTensorMode
from torch.distributed.tensor import Replicate, _op_schema
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor._op_schema import OpSchema, OpStrategy, RuntimeSchemaInfo, TupleStrategy
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

from ._internals import propagator
from ._register_sharding import custom_strategy
from ._registration import EitherArity, sharding_function
from ._strategies import children, leaves


@dataclass(frozen=True)
class Plan:
    inputs: list[Any]
    """The spec that each tensor argument must have for the kernel, positional ones first."""
    outputs: list[Any]
    """The spec of each leaf of the result, or None for what is no tensor."""
    written: dict[int, Any]
    """For each argument that the kernel writes to, by its index in `inputs`: its spec afterwards."""
    returned: dict[int, int]
    """For each leaf of the result that is one of those arguments: that index."""
    fake_result: Any


def make_plan(op: Any, strategy: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Plan:
    """Plan a call whose tensors have been replaced with their specs."""
    names = [argument.name for argument in op._schema.arguments][: len(args)] + list(kwargs)
    values = [*args, *kwargs.values()]
    specs_by_argument = [[leaf for leaf in leaves([value]) if isinstance(leaf, DTensorSpec)] for value in values]
    current = list(itertools.chain(*specs_by_argument))
    declared = {argument.name: argument for argument in op._schema.arguments}
    arguments = [declared[name] for name, specs in zip(names, specs_by_argument) for _ in specs]

    fake_inputs, fake_result = _run_on_fake_tensors(OpSchema(op, args, kwargs))
    offered = _ask(op, strategy, args, kwargs)
    if isinstance(offered, TupleStrategy):
        wanted, placed = _choose_for_each_element(op, offered, values)
    else:
        wanted, placed = _choose(op, offered, current)
    outputs = _output_specs(op, placed, fake_result)

    context = [*wanted, *filter(None, outputs)]
    if len(wanted) < sum(not argument.kwarg_only for argument in arguments):
        raise RuntimeError(f"The strategy of {op} places {len(wanted)} inputs, fewer than the call's tensors.")
    wanted += [_unplaced_keyword(spec, context, outputs) for spec in current[len(wanted) :]]
    inputs = [want.shallow_copy_with_tensor_meta(have.tensor_meta) for want, have in zip(wanted, current)]
    for want, have in zip(inputs, current):
        if want.mesh != have.mesh:
            raise RuntimeError(f"{op} got DTensors on different meshes: {want.mesh} and {have.mesh}.")

    written = {i: inputs[i] for i, a in enumerate(arguments) if a.alias_info is not None and a.alias_info.is_write}
    returned = {out: i for out, leaf in enumerate(leaves([fake_result])) for i in written if leaf is fake_inputs[i]}
    for out, i in returned.items():
        written[i] = outputs[out]
        if arguments[i].is_out:
            if outputs[out].shape != current[i].shape:
                raise RuntimeError(f"{op}: a DTensor cannot be resized. Give `{arguments[i].name}` the result's shape.")
            inputs[i] = outputs[out]
    return Plan(inputs, outputs, written, returned, fake_result)


def as_strategy(value: Any) -> Any:
    """What a strategy callback is given in place of a tensor's spec, or of a list of them."""
    if isinstance(value, DTensorSpec):
        op_spec = vars(_op_schema).get("OpSpec") or _op_schema.PlacementStrategy
        return OpStrategy([op_spec(value)])
    if isinstance(value, (list, tuple)) and any(isinstance(item, DTensorSpec) for item in value):
        items = [as_strategy(item) for item in value]
        return items if any(item is None for item in items) else TupleStrategy(items)
    return value


def meta_of(tensor: Any) -> Any:
    return TensorMeta(tensor.shape, tensor.stride(), tensor.dtype)


def _ask(op: Any, strategy: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    info = replace(propagator().op_to_schema_info.get(op) or RuntimeSchemaInfo(), needs_pytree=True)
    schema = OpSchema(op, tuple(map(as_strategy, args)), {k: as_strategy(v) for k, v in kwargs.items()}, info)
    function = sharding_function(strategy)  # torch's own expansion of it takes a list of results for one
    return custom_strategy(function, schema) if function else EitherArity(strategy)(schema)


def _run_on_fake_tensors(schema: Any) -> tuple[list[Any], Any]:
    with detect_fake_mode() or FakeTensorMode(), disable_proxy_modes_tracing():
        args, kwargs = schema.gen_fake_args(), schema.gen_fake_kwargs()
        result = schema.op(*args, **kwargs)
    given = [*args, *(kwargs[name] for name in schema.kwargs_schema)]
    return [leaf for leaf in leaves(given) if isinstance(leaf, torch.Tensor)], result


def _choose(op: Any, offered: Any, current: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """Return the input and output specs of the cheapest choice. Of equals, one that moves nothing wins."""

    def inputs_of(choice: Any) -> list[Any]:
        if choice.input_specs is None:  # by torch's convention, every input follows the output
            return [choice.output_spec] * len(current)
        return [spec for spec in choice.input_specs if spec is not None]

    def price(choice: Any) -> tuple[float, bool]:
        moves = any(want.placements != have.placements for want, have in zip(inputs_of(choice), current))
        return sum(leaves(choice.redistribute_cost or ())), moves

    if not offered.strategies:
        raise RuntimeError(f"No strategy of {op} fits inputs placed as {', '.join(map(str, current))}.")
    best = min(offered.strategies, key=price) if len(offered.strategies) > 1 else offered.strategies[0]
    return inputs_of(best), list(leaves([best.output_specs]))


def _choose_for_each_element(op: Any, offered: Any, values: list[Any]) -> tuple[list[Any], list[Any]]:
    """As for the `_foreach` operators: the nth strategy places the nth tensor of every list, and the first the rest."""
    groups = [specs for value in values if (specs := [s for s in leaves([value]) if isinstance(s, DTensorSpec)])]
    chosen = [
        _choose(op, child, [group[min(n, len(group) - 1)] for group in groups])
        for n, child in enumerate(children(offered))
    ]
    placed = range(min(len(groups), len(chosen[0][0])))
    inputs = [chosen[n][0][argument] for argument in placed for n in range(len(groups[argument]))]
    return inputs, [outputs[0] for _, outputs in chosen]


def _output_specs(op: Any, placed: list[Any], fake_result: Any) -> list[Any]:
    """Match the strategy's output specs with the result: one for all, a leaf, a tensor or a declared result."""
    results = list(leaves([fake_result]))
    tensors = [isinstance(result, torch.Tensor) for result in results]
    if len(placed) == 1 or not any(tensors):
        placed = (placed or [None])[:1] * len(results)
    elif len(placed) == sum(tensors):
        remaining = iter(placed)
        placed = [next(remaining) if is_tensor else None for is_tensor in tensors]
    elif len(placed) != len(results):
        if len(placed) != len(op._schema.returns):
            raise RuntimeError(f"The strategy of {op} places {len(placed)} results, but there are {len(results)}.")
        placed = [spec for spec, result in zip(placed, fake_result) for _ in leaves([result])]
    return [
        spec.shallow_copy_with_tensor_meta(meta_of(result)) if spec and is_tensor else None
        for spec, result, is_tensor in zip(placed, results, tensors)
    ]


def _unplaced_keyword(spec: Any, context: list[Any], outputs: list[Any]) -> Any:
    """A keyword tensor that the strategy does not place stays as it is, unless that cannot give the result."""

    def placement(dim: int, own: Any) -> Any:
        all_replicated = all(other.placements[dim].is_replicate() for other in context if other.mesh == spec.mesh)
        stays_partial = any(output.placements[dim].is_partial() for output in filter(None, outputs))
        return Replicate() if all_replicated or (own.is_partial() and not stays_partial) else own

    return DTensorSpec(spec.mesh, tuple(itertools.starmap(placement, enumerate(spec.placements))))
