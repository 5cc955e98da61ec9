"""Imports the modules named on the command line in that order, and then uses both sides' patches."""

import importlib
import sys

for name in [*sys.argv[1:], "torch._dynamo"]:  # the last here, and not again in every rank
    importlib.import_module(name)

import torch  # noqa: E402

import compatpatch  # noqa: E402
from compatpatch.patches.checks import on_ranks  # noqa: E402
from compatpatch.patches.npu import _examples, _operators  # noqa: E402
from compatpatch.patches.npu._comparison import compare  # noqa: E402

from .cases import S0, S1, R, npu  # noqa: E402


@on_ranks(2)
def use_ours_and_then_theirs(mesh):
    _examples.attention(mesh, heads=12, key_heads=3, with_sink=False)
    for example in (_examples.swiglu, _examples.grouped_matmul, _examples.adam_w):
        example(mesh)

    compatpatch.revert()
    if _operators.has_rule(npu.npu_grouped_matmul.default):  # the wheels that patch DTensor themselves

        def multiply(x, weight, ends):
            return npu.npu_grouped_matmul([x], [weight], group_list=ends, split_item=3, group_type=0)

        compare(mesh, npu.npu_swiglu, (torch.randn(4, 8), [S0]))
        compare(mesh, multiply, (torch.randn(6, 4), [S1]), (torch.randn(2, 4, 4), [S1]), (torch.tensor([2, 6]), [R]))


statuses = {status.id: status for status in compatpatch.status()}
failed = [status for status in statuses.values() if status.state is compatpatch.State.FAILED]
assert not failed, failed
for patch_id in ("dtensor.expand-strategy", "dtensor.keyword-tensors"):
    statuses[patch_id].patch.check()
use_ours_and_then_theirs()
