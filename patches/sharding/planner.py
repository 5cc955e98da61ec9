"""Connects this folder's rules to DTensor's dispatcher. By itself it switches none of them on."""

from __future__ import annotations

from typing import Any

from compatpatch import Edits, Patch

from ..checks import on_ranks
from ..dtensor import DTENSOR, PUBLIC_PACKAGE
from . import PLANNER


def apply(edits: Edits) -> None:
    from ..dtensor._internals import forget_plans
    from ._interception import intercept

    intercept(edits)
    forget_plans(edits)


@on_ranks(2)
def check(mesh: Any) -> None:
    import torch
    from torch.distributed.tensor import Shard, distribute_tensor

    from ._state import STATE

    STATE.families["dimensions"] = True  # in this process alone
    x = torch.randn(4, 3)
    torch.testing.assert_close(distribute_tensor(x, mesh, [Shard(0)]).renorm(2, 0, 1).full_tensor(), x.renorm(2, 0, 1))


PATCH = Patch(
    id=PLANNER,
    summary="Calls that torch cannot plan, or plans wrongly, reach compatpatch's sharding rules.",
    symptom="NotImplementedError: Operator aten.renorm.default does not have a sharding strategy registered.",
    at_risk="all that the other sharding.* patches correct.",
    target=DTENSOR,
    requires=[PUBLIC_PACKAGE],
    apply=apply,
    check=check,
)
