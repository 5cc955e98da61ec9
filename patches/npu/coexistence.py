"""Some torch_npu wheels patch DTensor too, and what they do depends on whether we came first.

They overwrite `expand_to_full_mesh_op_strategy` without looking. Their version needs `OpSchema.kwargs_strategy`,
which they add only if it is missing, so reverting ours would leave them without one.
"""

from __future__ import annotations

import sys

from compatpatch import Edits, Patch

from ..dtensor import expand_strategy
from . import TORCH_NPU

_THEIR_PATCH = "torch_npu.distributed.tensor._dtensor_patch"


def probe() -> bool:
    from torch.distributed.tensor._ops.utils import expand_to_full_mesh_op_strategy as expand

    return expand.__module__ == _THEIR_PATCH and not hasattr(expand, "__wrapped__")


def apply(edits: Edits) -> None:
    from torch.distributed.tensor._op_schema import OpSchema

    # Not through `edits`: this is torch_npu's own change, which it would have made but for us, and it must outlast us.
    OpSchema.kwargs_strategy = property(sys.modules[_THEIR_PATCH]._patched_kwargs_strategy)
    expand_strategy.apply(edits)


PATCH = Patch(
    id="npu.expand-strategy",
    summary="The patched `expand_to_full_mesh_op_strategy` is put back after torch_npu has overwritten it.",
    symptom="AssertionError: input_specs(2) != strategies(3: 2 args + 1 kwargs)",
    target=TORCH_NPU,
    requires=[expand_strategy.PATCH.id],
    probe=probe,
    apply=apply,
    check=expand_strategy.check,
)
