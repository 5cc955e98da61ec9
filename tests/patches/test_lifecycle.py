"""Every patch of the catalogue keeps the promises on this stack."""

import importlib.util

import pytest

import compatpatch
from compatpatch import State
from compatpatch.testing import Lifecycle

pytestmark = pytest.mark.unforked

KERNELS = ["tests.patches.npu.kernels"] if importlib.util.find_spec("torch_npu") else []
INSTALLED = [status.id for status in compatpatch.status() if status.state is not State.NOT_INSTALLED]


@pytest.fixture(scope="module")
def lifecycle():
    with Lifecycle(preload=KERNELS) as suite:
        yield suite


@pytest.mark.parametrize("patch_id", INSTALLED)
def test_lifecycle(lifecycle, patch_id):
    state, reason = lifecycle.check(patch_id)
    if state is State.UNAVAILABLE:
        pytest.skip(reason)
    assert state in (State.ACTIVE, State.NOT_NEEDED), reason
