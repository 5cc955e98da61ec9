"""Decides who runs a call: torch, unless it has no plan for it or a wrong one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..dtensor._internals import dispatcher, is_tracing
from . import _adapter, _audit, _executor, _rules, _views
from ._adapter import RELEASE
from ._call import Call, bind, map_leaves, signature
from ._faults import Fault
from ._state import STATE, expects_constants

_DERIVED_RIGHTLY = "aten::linear", "aten::matmul"
"""Of the composite operators that torch derives a plan for, those whose speed matters. `expand_as` gets a wrong one."""


def rule_for(op: Any) -> _rules.Found | None:
    """Our rule for the operator, unless someone other than torch has registered one."""
    found = _rules.find(op)
    return None if found is None or _adapter.has_foreign_rule(op) else found


def suspicions(op: Any, found: _rules.Found) -> set[Fault]:
    """The faults that are looked for in torch's plans for the operator."""
    knows_better = found.family == "replicating" and _adapter.has_rule(op)
    return set() if knows_better else set(STATE.corrections)


def review(schema: Any, plan_natively: Callable[[], Any]) -> Any:
    """Return torch's plan, or the handler that takes the call over."""
    op = schema.op
    found = rule_for(op)
    if op in dispatcher()._custom_op_handlers:  # a handler that asks for a plan wants torch's
        return plan_natively()
    if found is None:
        return _judge_composite(schema, plan_natively) if _has_parts(op) and STATE.corrections else plan_natively()
    if found.family in STATE.families and not _adapter.has_rule(op) and not _may_derive(op):
        return run
    if is_tracing():  # symbolic sizes cannot be hashed
        return _judge(schema, plan_natively, found)
    verdict = STATE.taken_over.get(schema) or _judge(schema, plan_natively, found)
    if callable(verdict):
        STATE.taken_over[schema] = verdict
    return verdict


def _judge(schema: Any, plan_natively: Callable[[], Any], found: _rules.Found) -> Any:
    declared, backported = signature(schema.op), found.family in STATE.families
    if declared.reshapes_in_place and found.name != "detach" and Fault.WRITE in STATE.corrections:
        return run  # torch would change the placements and leave the shape
    try:
        sharding = plan_natively()
    except Exception:
        # Recent releases decline to plan a write that needs its target redistributed.
        is_declined_write = Fault.WRITE in STATE.corrections and declared.written and _adapter.has_rule(schema.op)
        if not backported and not is_declined_write:
            raise
        return run
    if RELEASE < (2, 10) and Fault.SHARD in suspicions(schema.op, found):
        _adapter.keep_strided(schema, sharding)
    # Before 2.12 torch's rules for resampling are placeholders, which gather whatever they are given.
    is_placeholder = RELEASE < (2, 12) and found.name.startswith("upsample") and sharding.needs_redistribute
    if (backported and is_placeholder) or _is_refuted(schema, sharding, found):
        return run
    if Fault.PARTIAL in STATE.corrections and _adapter.is_unstable(schema, sharding):
        return run
    looks_for_copies = declared.is_view and Fault.VIEW in STATE.corrections
    if looks_for_copies and (placements := _adapter.read_plan(schema, sharding).inputs.get(0)):
        return functools.partial(_views.view_of_gathered, placements)
    return sharding


def _has_parts(op: Any) -> bool:
    """Autograd takes composite operators apart, so only in inference mode do they arrive whole."""
    return op.namespace == "aten" and _adapter.is_composite(op) and not _adapter.has_foreign_rule(op)


def _judge_composite(schema: Any, plan_natively: Callable[[], Any]) -> Any:
    """Our rules are for the parts. torch's plan for the whole stands only if it is of the simplest kind."""
    is_trusted = _adapter.has_rule(schema.op) or schema.op.name() in _DERIVED_RIGHTLY
    if not is_trusted or not _adapter.has_plain_inputs(schema):
        return run
    sharding = plan_natively()
    is_result = not hasattr(sharding, "output_spec")  # torch has run the parts already
    return sharding if is_result or _adapter.is_plain_plan(sharding) else run


def _may_derive(op: Any) -> bool:
    """Whether to let torch work out a plan from the operator's decomposition."""
    tensors = [str(argument.type) for argument in op._schema.arguments if "Tensor" in str(argument.type)]
    takes_list = any("List" in kind for kind in tensors)  # the plan would be reused whatever the items' placements
    takes_minutes = len(tensors) > 4 or "attention" in op.name()  # torch tries every combination of placements
    return _adapter.can_derive_rule(op) and not takes_list and not takes_minutes


def _is_refuted(schema: Any, sharding: Any, found: _rules.Found) -> bool:
    suspected = suspicions(schema.op, found)
    if not suspected:
        return False
    # torch reuses the plan whatever the numbers in the call, so it must not rely on one being zero.
    numbers = signature(schema.op).numbers
    arguments = bind(signature(schema.op), schema.args_schema, schema.kwargs_schema)
    call = Call(schema.op, map_leaves(lambda name, x: 1 if name in numbers and _is_number(x) else x, arguments))
    return not suspected.isdisjoint(_audit.faults(call, found.rule(call), _adapter.read_plan(schema, sharding)))


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float, complex, torch.SymInt, torch.SymFloat))


def rescues(op: Any, error: Exception) -> bool:
    """Whether the Python dispatcher failed before it came to planning, on a call that we can run."""
    if op in dispatcher()._custom_op_handlers:
        return False
    found = rule_for(op)
    if found is None:
        return _has_parts(op) and not _adapter.has_rule(op)
    if "mixed torch.Tensor and DTensor" in str(error) and expects_constants():
        return True
    across_meshes = found.family == "optimizers" and "cross-mesh" in str(error)
    return found.family in STATE.families and (across_meshes or not _adapter.has_rule(op))


def run(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    found = _rules.find(op)
    if found is None:  # as autograd would take it apart: the decompositions in Python mix in plain tensors
        return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
    return _executor.run(found.rule, op, args, kwargs, replicates=found.family == "replicating")
