import pytest

import compatpatch
from compatpatch.testing import Lifecycle


@pytest.fixture(scope="module")
def lifecycle():
    with Lifecycle() as suite:
        yield suite


@pytest.mark.parametrize("patch_id", [status.id for status in compatpatch.status("acme.*")])
def test_lifecycle(lifecycle, patch_id):
    state, reason = lifecycle.check(patch_id)
    assert state in ("active", "not-needed"), reason
