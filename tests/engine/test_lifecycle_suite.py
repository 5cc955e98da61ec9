"""The lifecycle suite catches each way in which a patch can break a promise."""

import pytest

from compatpatch import State
from compatpatch.testing import run_isolated
from tests import toy

PATCHES = """
    patch("toy.good"),
    patch("toy.rightly-idle", probe=lambda: False, check=lambda: None),
    patch("toy.wrongly-idle", probe=lambda: False),
    patch("toy.no-evidence", check=lambda: None),
    patch("toy.no-effect", apply=lambda edits: None),
    patch("toy.attribute", apply=lambda edits: (fix(edits), setattr(__import__("toy"), "STRAY", 1))),
    patch("toy.registry", apply=lambda edits: (fix(edits), __import__("toy").Table.only.entries.update(stray=1))),
    patch("toy.never", target="toy.missing"),
"""
PROGRAM = """
    import compatpatch
    from compatpatch.testing import Lifecycle

    with Lifecycle() as lifecycle:
        for status in compatpatch.status("toy.*"):
            try:
                print(status.id, lifecycle.check(status.id)[0])
            except AssertionError as error:
                print(status.id, repr(str(error)))
"""


def test_each_fault_is_named(sandbox):
    toy.install(sandbox, PATCHES)
    source = "__version__ = '1.5'\nANSWER = 41\nclass Table: pass\nTable.only = Table()\nTable.only.entries = {}\n"
    sandbox.write("toy/__init__.py", source)
    said = dict(line.split(" ", 1) for line in sandbox.python(PROGRAM).stdout.splitlines())
    assert (said["toy.good"], said["toy.rightly-idle"]) == (State.ACTIVE, State.NOT_NEEDED)
    assert "the answer is 41" in said["toy.wrongly-idle"] and "the answer is 41" in said["toy.no-effect"]
    assert "passes without the patch" in said["toy.no-evidence"]
    assert "traces: toy.STRAY" in said["toy.attribute"]
    assert "traces: toy.Table.only.entries.stray" in said["toy.registry"]
    assert "It is waiting" in said["toy.never"]


def test_isolated_functions_return_their_results_in_order():
    assert run_isolated([lambda: 1, lambda: "x" * 1_000_000]) == [1, "x" * 1_000_000]


def test_a_result_that_cannot_be_sent_is_an_error():
    with pytest.raises(Exception, match="exited with 1"):
        run_isolated([lambda: lambda: None])
