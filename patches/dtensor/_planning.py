"""Turns an operator's strategy into a placement for every tensor of a call, wherever in the call it stands."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._subclasses import FakeTensorMode
from torch.distributed.tensor import Replicate
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema, OpStrategy, RuntimeSchemaInfo, TupleStrategy
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

from ._internals import propagator
from ._local import meta_of
from ._register_sharding import custom_strategy
from ._registration import EitherArity, sharding_function
from ._strategies import OpSpec, children, leaves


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
    trusts_keywords: bool
    """Whether the strategy left keyword tensors unplaced, so that only the result can show that they fitted."""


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
    positional = sum(not argument.kwarg_only for argument in arguments)
    if isinstance(offered, TupleStrategy):
        groups = list(filter(None, specs_by_argument))
        wanted, placed = _choose_for_each_element(op, offered, groups, sum(map(bool, specs_by_argument[: len(args)])))
    else:
        wanted, placed = _choose(op, offered, current, positional)
    outputs = _output_specs(op, placed, fake_result)

    if len(wanted) < positional:
        raise RuntimeError(f"The strategy of {op} places {len(wanted)} inputs, fewer than the call's tensors.")
    unplaced = list(zip(arguments, current))[len(wanted) :]
    wanted += [_unplaced_keyword(op, argument, spec, wanted, outputs) for argument, spec in unplaced]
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
    return Plan(inputs, outputs, written, returned, fake_result, trusts_keywords=bool(unplaced))


def as_strategy(value: Any) -> Any:
    """What a strategy callback is given in place of a tensor's spec, or of a list of them."""
    if isinstance(value, DTensorSpec):
        return OpStrategy([OpSpec(value)])
    if isinstance(value, (list, tuple)) and any(isinstance(item, DTensorSpec) for item in value):
        items = [as_strategy(item) for item in value]
        return items if any(item is None for item in items) else TupleStrategy(items)
    return value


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


def _choose(op: Any, offered: Any, current: Sequence[Any], positional: int) -> tuple[list[Any], list[Any]]:
    """Return the input and output specs of the cheapest choice. Of equals, one that moves nothing wins."""

    def inputs_of(choice: Any) -> list[Any]:
        if choice.input_specs is None:  # by torch's convention, every positional input follows the output
            return [choice.output_spec] * positional
        return [spec for spec in choice.input_specs if spec is not None]

    def price(choice: Any) -> tuple[float, bool]:
        moves = any(want.placements != have.placements for want, have in zip(inputs_of(choice), current))
        return sum(leaves(choice.redistribute_cost or ())), moves

    if not offered.strategies:
        raise RuntimeError(f"No strategy of {op} fits inputs placed as {', '.join(map(str, current))}.")
    best = min(offered.strategies, key=price) if len(offered.strategies) > 1 else offered.strategies[0]
    return inputs_of(best), list(leaves([best.output_specs]))


def _choose_for_each_element(op: Any, offered: Any, groups: list[Any], positional: int) -> tuple[list[Any], list[Any]]:
    """As for the `_foreach` operators: the nth strategy places the nth tensor of every list, and the first the rest."""
    chosen = [
        _choose(op, child, [group[min(n, len(group) - 1)] for group in groups], positional)
        for n, child in enumerate(children(offered))
    ]
    placed = range(min(len(groups), len(chosen[0][0])))
    inputs = [chosen[n][0][argument] for argument in placed for n in range(len(groups[argument]))]
    return inputs, [outputs[0] for _, outputs in chosen]


def _output_specs(op: Any, placed: list[Any], fake_result: Any) -> list[Any]:
    """Match the strategy's output specs with the result: one for all, or one a leaf, a tensor or a declared result."""
    results = list(leaves([fake_result]))
    tensors = [index for index, result in enumerate(results) if isinstance(result, torch.Tensor)]
    readings = []  # each a spec for every tensor
    if len(placed) == 1 or not tensors:
        readings.append(placed[:1] * len(tensors))
    if len(placed) == len(tensors):
        readings.append(placed)
    if len(placed) == len(results):
        readings.append([placed[index] for index in tensors])
    if len(placed) == len(op._schema.returns) > 1:
        by_leaf = [spec for spec, result in zip(placed, fake_result) for _ in leaves([result])]
        readings.append([by_leaf[index] for index in tensors])
    if not readings:
        raise RuntimeError(f"The strategy of {op} places {len(placed)} results, but there are {len(results)}.")
    if len({tuple(spec and spec.placements for spec in reading) for reading in readings}) > 1:
        raise RuntimeError(
            f"The {len(placed)} output placements of {op} could be one a tensor or one a declared result, "
            "and for this call the two differ."
        )
    specs = dict(zip(tensors, readings[0]))
    return [(spec := specs.get(i)) and spec.shallow_copy_with_tensor_meta(meta_of(r)) for i, r in enumerate(results)]


def _unplaced_keyword(op: Any, argument: Any, spec: Any, inputs: list[Any], outputs: list[Any]) -> Any:
    """A keyword tensor that the strategy does not place stays as it is, unless that cannot give the result."""
    others = [other for other in (*inputs, *outputs) if other and other.mesh == spec.mesh]

    def placement(dim: int, own: Any) -> Any:
        beside = [other.placements[dim] for other in others]
        if own.is_partial() and any(other.is_partial() for other in beside) and not argument.is_out:
            raise RuntimeError(f"The strategy of {op} must place `{argument.name}`: it is Partial, as are others.")
        return Replicate() if own.is_partial() or all(other.is_replicate() for other in beside) else own

    return DTensorSpec(spec.mesh, tuple(itertools.starmap(placement, enumerate(spec.placements))))
