"""Holds a plan of torch's against our rule for the same call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ._adapter import (
    NativePlan,
    adjusts_arguments,
    flattens_by_strides,
    is_sharded,
    is_strided,
    knows_monotony,
    reduction_of,
    same,
)
from ._call import Call, Operand
from ._faults import Fault
from ._layout import Layout
from ._planner import ORDINARY, REPLICATE, Choices, Option, choices_for, last_piece


def faults(call: Call, layouts: Layout | list[Layout], plan: NativePlan) -> Iterator[Fault]:
    """Yield each reason to distrust the plan."""
    targets = {x: plan.inputs.get(i, x.placements) for i, x in enumerate(call.operands)}
    for index, choices in enumerate(choices_for(call, layouts)):
        outputs = plan.outputs if isinstance(layouts, Layout) else plan.outputs[index : index + 1]
        if any(x.spec.mesh != choices.mesh for x in choices.operands):
            continue  # a number on another mesh, which torch follows as it is
        if all(len(each) == choices.mesh.ndim for each in (*map(targets.get, choices.operands), *outputs) if each):
            yield from _faults(call, choices, targets, outputs)
        else:
            yield Fault.SHARD  # the rule was written for a mesh of one dimension


def _faults(call: Call, choices: Choices, targets: dict[Operand, Any], outputs: Sequence[Any]) -> Iterator[Fault]:
    layout = choices.layout
    if any(targets[x] != x.placements for x in choices.written):
        yield Fault.WRITE

    if any(map(_outlives_its_mask, filter(None, outputs))):
        yield Fault.SHARD

    options = []
    for i in range(choices.mesh.ndim):
        inputs = [targets[x][i] for x in choices.operands]
        results = {index: placements[i] for index, placements in enumerate(outputs) if placements}
        if choices.written[:1] == choices.operands[:1] and len(outputs) <= 1:
            results = {0: inputs[0]}  # the result is the target, whatever the plan calls it
        option = _option_taken(choices, inputs, results) if choices.mesh.size(i) > 1 else Option()
        options.append(option or Option())
        if option is None and _is_special(call, inputs, results):
            ranks = choices.mesh.size(i)
            pieces = [last_piece(x.shape[p.dim], ranks) for x, p in zip(choices.operands, inputs) if is_sharded(p)]
            if not layout.accepts_empty and not all(pieces):
                yield Fault.EMPTY
            continue
        if option is None:
            yield Fault.PARTIAL if any(p.is_partial() for p in inputs) else Fault.SHARD
        if not all(_can_become(x, x.placements[i], target) for x, target in zip(choices.operands, inputs)):
            yield Fault.PARTIAL

    if any(option.label is not None for option in options):
        if not choices.divides(options):
            yield Fault.UNEVEN
        if not choices.keeps_strides_whole(options):
            yield Fault.SHARD
        if (layout.kernel or layout.sizes) and not adjusts_arguments(call.op):
            yield Fault.SHARD
        if not layout.accepts_empty and choices.smallest_piece(options) == 0:
            yield Fault.EMPTY


def _option_taken(choices: Choices, inputs: Sequence[Any], results: dict[int, Any]) -> Option | None:
    def fits(option: Option, x: Operand, placement: Any) -> bool:
        wanted = choices.input(option, x)
        is_ignored = x in choices.layout.unread and placement.is_partial() and wanted == REPLICATE
        return same(placement, wanted) or is_ignored

    for option in choices.options(inputs):
        if all(fits(option, x, placement) for x, placement in zip(choices.operands, inputs)) and all(
            same(placement, choices.output(option, index)) for index, placement in results.items()
        ):
            return option
    return None


def _outlives_its_mask(placements: Sequence[Any]) -> bool:
    """An embedding masks its indices as they are at that mesh dimension, so no later one may change them."""
    masks = [i for i, p in enumerate(placements) if p.is_partial() and reduction_of(p) == "mask"]
    return bool(masks) and not all(p.is_replicate() for p in placements[masks[0] + 1 :])


def _is_special(call: Call, inputs: Sequence[Any], results: dict[int, Any]) -> bool:
    """Whether the plan rests on something that torch knows and no layout can express."""
    pending, made = ({reduction_of(p) for p in group if p.is_partial()} for group in (inputs, results.values()))
    if any(map(is_sharded, inputs)):  # a norm's or an embedding's own Partial, or a flattened inner dimension
        flattens = call.name.endswith("view") and any(map(is_strided, (*inputs, *results.values())))
        return (flattens and flattens_by_strides(call.first.spec)) or not made <= ORDINARY
    return bool(pending) and pending <= {"max", "min"} and call.first.dtype.is_signed and knows_monotony(call.op)


def _can_become(x: Operand, source: Any, target: Any) -> bool:
    """torch makes a value Partial by dividing it, which only a whole floating-point tensor survives."""
    if same(source, target) or not target.is_partial():
        return True
    divisible = x.dtype.is_floating_point or x.dtype.is_complex
    return source.is_replicate() and divisible and reduction_of(target) in ("sum", "norm")
