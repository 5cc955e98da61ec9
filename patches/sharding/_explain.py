"""Says where an operator's sharding rule comes from in this process. For `compatpatch explain`."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import torch

from ..dtensor._internals import _our_handlers
from . import _adapter, _routing
from ._call import signature
from ._faults import known_faults
from ._state import STATE

_QUALIFIED = re.compile(r"\b(?:torch\.ops\.|Operator )(?!torch\.)(\w+)(?:\.|::)(\w+)(?:\.(\w+))?")
_ATEN = re.compile(r"\b(aten)(?:\.|::)(\w+)(?:\.(\w+))?")
_BARE = re.compile(r"()(\w+)(?:\.(\w+))?")


class Explanation(NamedTuple):
    operator: str
    state: str
    """One of native, backported, corrected, replicating and missing."""
    detail: str


def explain_operator(text: str) -> list[Explanation]:
    """Explain each overload of the operator that `text` names or mentions. Empty if this torch has no such operator."""
    found = _ATEN.search(text) or _QUALIFIED.search(text) or _BARE.fullmatch(text.strip().strip("'\"`"))
    if not found:
        return []
    namespace, name, overload = found.groups()
    packet = getattr(getattr(torch.ops, namespace or "aten"), name, None)
    if not isinstance(packet, torch._ops.OpOverloadPacket):
        return []
    ops = [getattr(packet, each) for each in ([overload] if overload in packet.overloads() else packet.overloads())]
    return [Explanation(str(op), *_explain(op)) for op in ops if torch._C._dispatch_has_kernel(op.name())]


def operator_names() -> list[str]:
    names = (name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::"))
    return sorted({name.replace("::", ".") for name in names})


def _explain(op: Any) -> tuple[str, str]:
    if _adapter.has_foreign_rule(op):
        return "native", "registered by the program or a library, and left alone"
    found = _routing.rule_for(op)
    if found and op in _our_handlers:
        return "corrected", "compatpatch runs the calls that torch gets wrong"
    if _adapter.has_handler(op) or (found is None and _adapter.has_rule(op)):
        return "native", "torch's own rule"
    if _adapter.is_composite(op):
        return "native", "torch runs it as other operators, whose rules apply"

    derived = _adapter.can_derive_rule(op)
    if found and _adapter.has_rule(op):
        known = known_faults(found.name, bool(signature(op).written), _adapter.RELEASE)
        patches = sorted(fault.value for fault in known & _routing.suspicions(op, found))
        if patches:
            return "corrected", f"torch's own rule, overruled where it is wrong by {', '.join(patches)}"
        return "native", "torch's own rule"
    if found and found.family in STATE.families:
        if found.family == "replicating":
            return "replicating", "sharding.replicating gathers its inputs on every rank, with a warning"
        if derived and known_faults(found.name, False, _adapter.RELEASE) & _routing.suspicions(op, found):
            return "corrected", "torch derives a rule from its decomposition, which is overruled where it is wrong"
        fallback = ", where torch cannot derive a right plan from its decomposition" if derived else ""
        return "backported", f"from sharding.{found.family}{fallback}"
    if derived:
        return "native", "torch tries to derive a rule from its decomposition"
    if found:
        return "missing", f"sharding.{found.family} has a rule, but is not active"
    return "missing", "no rule; write one with torch.distributed.tensor.experimental.register_sharding"
