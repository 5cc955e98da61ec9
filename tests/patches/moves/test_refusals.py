"""`explain` names the releases that refuse a call, and knows their real tracebacks."""

import json
import os
import subprocess
import sys

import pytest

from compatpatch._census.index import census, expand
from compatpatch._explain.question import explain
from compatpatch.patches._census.causes.table import CHECKS, LIMITS
from tests.patches.moves.refusals import __main__ as refusals
from tests.patches.stack import MINOR, only_on

RELEASE = f"2.{MINOR}"
CHANGES = {change.title: change for change in reversed([*LIMITS, *CHECKS])}.values()

pytestmark = [pytest.mark.slow, pytest.mark.unforked, only_on(*census("torch"))]


def is_among(releases):
    return bool(releases) and RELEASE in expand(releases, list(census("torch")))


def test_the_releases_that_refuse_a_call_and_the_patches_that_let_it_run(tmp_path):
    # The earliest releases need that one patch to run FSDP2 on the CPU at all.
    command = [sys.executable, "-m", "compatpatch", "run", "--", sys.executable, "-m", refusals.__package__]
    subprocess.run([*command, tmp_path / "errors"], env={**os.environ, "COMPATPATCH_ONLY": "fsdp.cpu"}, check=True)
    errors = json.loads((tmp_path / "errors").read_text())
    found, expected = {}, {}
    for change in CHANGES:
        if error := errors.pop(change.title):
            answers = explain(error.partition("\n\n")[2], {"torch": RELEASE}, is_installed=False)
            is_patched = not refusals.failure(refusals.PROGRAMS[change.title])
            found[change.title] = [(each.title, each.is_known) for each in answers[:1]], is_patched
        if is_among(change.releases):
            is_patched = bool(change.patches) and not is_among(change.unpatched)
            expected[change.title] = [(change.title, not change.assumes)], is_patched
    wrong = [title for title in found.keys() | expected.keys() if found.get(title) != expected.get(title)]
    assert not wrong, "\n".join(f"{title}: {found.get(title)}, not {expected.get(title)}" for title in sorted(wrong))
    assert not errors, "these programs have no explanation"
