"""torch_npu's other fused operators on DTensors, where the wheel has no rule for them or a faulty one.

A patch without a probe replaces a rule that is faulty on every wheel that has it.
"""

from __future__ import annotations

import functools
from typing import Any

from compatpatch import Edits, Patch, Unavailable

from ..checks import on_ranks
from . import TORCH_NPU

_NO_RULE = "NotImplementedError: Operator npu.{}.default does not have a sharding strategy registered"


def _apply(family: str, edits: Edits) -> None:
    from . import _operators

    _operators.install(edits, _operators.RULES[family])


def _lacks_a_rule(family: str) -> bool:
    from ._operators import RULES, find, has_rule

    operators = [op for op in map(find, RULES[family]) if op is not None]
    if not operators:
        raise Unavailable(f"this torch_npu has no `{next(iter(RULES[family]))}`; 2.7.1 has it")
    return not all(map(has_rule, operators))


def _patch(name: str, *, only_where_missing: bool = False, **declaration: Any) -> Patch:
    family = name.replace("-", "_")  # its name in `_operators.RULES` and in `_examples`

    @on_ranks(2)
    def check(mesh: Any) -> None:
        from . import _examples

        getattr(_examples, family)(mesh)

    return Patch(
        id=f"npu.{name}",
        target=TORCH_NPU,
        probe=functools.partial(_lacks_a_rule, family) if only_where_missing else None,
        apply=functools.partial(_apply, family),
        check=check,
        **declaration,
    )


PATCHES = [
    _patch(
        "rms-norm",
        summary="`npu_rms_norm`, its gradient and `npu_add_rms_norm` run on DTensors, also with a sharded weight.",
        symptom=_NO_RULE.format("npu_rms_norm") + "; or a size mismatch in backward when the weight is sharded",
    ),
    _patch(
        "swiglu",
        summary="`npu_swiglu` and its gradient run on DTensors.",
        symptom=_NO_RULE.format("npu_swiglu"),
        only_where_missing=True,
    ),
    _patch(
        "rotary",
        summary="`npu_rotary_mul` and its gradients run on DTensors, also with `rotate` or with tables that train.",
        symptom=_NO_RULE.format("npu_rotary_mul") + "; or unwritten gradients for the cosine and sine tables",
        at_risk="the gradients of `npu_rotary_mul`'s tables on DTensors",
    ),
    _patch(
        "token-permutation",
        summary="`npu_moe_token_permute`, `npu_moe_token_unpermute` and their gradients run on DTensors.",
        symptom=_NO_RULE.format("npu_moe_token_permute"),
        only_where_missing=True,
    ),
    _patch(
        "grouped-matmul",
        summary="`npu_grouped_matmul` is right on lists of DTensors, also with a bias or an activation.",
        symptom=_NO_RULE.format("npu_grouped_matmul") + "; or an activation applied to each rank's partial sum",
        at_risk="`npu_grouped_matmul` on sharded or partial DTensors",
    ),
    _patch(
        "cross-entropy",
        summary="`npu_cross_entropy_loss` and its gradient are right on DTensors, and never gather rows of logits.",
        symptom=_NO_RULE.format("npu_cross_entropy_loss") + "; or a wrong mean when some targets are ignored",
        at_risk="the mean of `npu_cross_entropy_loss` over sharded rows",
    ),
    _patch(
        "adam-w",
        summary="`npu_apply_adam_w` updates the DTensors in its `out=` list, however they and the gradient are placed.",
        symptom="`npu_apply_adam_w` fails on DTensors, or steps with a gradient that is placed unlike its parameter.",
        at_risk="parameters that `npu_apply_adam_w` updates, if the gradient or a moment is placed unlike them",
    ),
]
