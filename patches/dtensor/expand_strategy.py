"""`expand_to_full_mesh_op_strategy` counts keyword tensors since torch 2.10, and its own keywords come and go."""

from __future__ import annotations

import functools
from typing import Any

from compatpatch import Edits, Patch

from ..checks import on_ranks
from . import DTENSOR, PUBLIC_PACKAGE


def apply(edits: Edits) -> None:
    from torch.distributed.tensor._ops import utils

    from ._expand import for_any_inputs, for_any_keywords

    def wrap(expand: Any) -> Any:
        return for_any_keywords(functools.wraps(expand)(for_any_inputs(expand)))

    edits.wrap(utils, "expand_to_full_mesh_op_strategy", wrap)


@on_ranks(2)
def check(mesh: Any) -> None:
    import torch
    from torch.distributed.tensor import DTensor, Replicate, Shard
    from torch.distributed.tensor._op_schema import OpSchema
    from torch.distributed.tensor._ops.utils import expand_to_full_mesh_op_strategy as expand

    from ._planning import as_strategy

    rows = as_strategy(DTensor.from_local(torch.ones(2), mesh, [Shard(0)])._spec)
    schema = OpSchema(torch.ops.aten.searchsorted.Tensor, (rows, rows), {"sorter": rows})
    for inputs in (2, 3):
        choices = [[placement] * (1 + inputs) for placement in (Replicate(), Shard(0))]
        assert [len(choice.input_specs) for choice in expand(mesh, schema, choices).strategies] == [inputs] * 2


PATCH = Patch(
    id="dtensor.expand-strategy",
    summary="`expand_to_full_mesh_op_strategy` takes rows with or without keyword tensors, and any release's options.",
    symptom="AssertionError in expand_to_full_mesh_op_strategy: len(input_specs) == len(input_args_strategy)",
    target=DTENSOR,
    requires=[PUBLIC_PACKAGE],
    apply=apply,
    check=check,
)
