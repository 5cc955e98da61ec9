"""Our patches beside torch_npu's own. The lifecycle suite covers torch before and after us, with autoload on."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import loss_parallel

from compatpatch.patches.checks import on_ranks
from compatpatch.patches.npu import _examples

from .cases import npu

THEIR_RING = sys.modules.get("torch_npu.distributed.tensor.experimental._context_parallel._npu_attention")


@pytest.mark.unforked
@pytest.mark.parametrize(
    ("autoload", "modules"),
    [
        ("1", "compatpatch.auto torch_npu"),
        ("0", "compatpatch.auto torch.distributed.tensor.experimental torch.distributed.tensor.parallel torch_npu"),
        ("0", "torch.distributed.tensor.experimental torch_npu compatpatch.auto"),
    ],
)
def test_import_order(autoload, modules):
    done = subprocess.run(
        [sys.executable, "-m", "tests.patches.npu.import_order", *modules.split()],
        cwd=Path(__file__).parents[3],
        env={**os.environ, "TORCH_DEVICE_BACKEND_AUTOLOAD": autoload},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


@on_ranks(2)
def test_the_rules_outlast_loss_parallel_and_an_older_table(mesh):
    dispatcher = DTensor._op_dispatcher
    with loss_parallel():
        pass
    # torch's context parallel ends by putting back the table that it saw, which may be from before torch_npu.
    dispatcher._custom_op_handlers = {
        op: f for op, f in dispatcher._custom_op_handlers.items() if op.namespace != "npu"
    }
    _examples.attention(mesh, heads=12, key_heads=3, with_sink=False)


@pytest.mark.skipif(THEIR_RING is None, reason="this torch_npu has no context parallel")
def test_their_context_parallel_takes_the_attention_over_and_gives_it_back():
    def handler():
        return DTensor._op_dispatcher._custom_op_handlers[npu.npu_fusion_attention_v3.default]

    ours = handler()
    THEIR_RING.npu_enable_cp_dtensor_dispatcher()
    assert handler().__module__ == THEIR_RING.__name__
    THEIR_RING.npu_disable_cp_dtensor_dispatcher()
    assert handler() is ours and ours.__module__.startswith("compatpatch.")
