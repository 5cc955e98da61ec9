import json
import time
from pathlib import Path

from tests import toy

EVERY_RESULT = """
    patch("toy.fixed"),
    patch("toy.idle", check=lambda: print("noise")),
    patch("toy.broken", apply=lambda edits: None),
    patch("toy.failed", apply=lambda edits: 1 / 0),
    patch("toy.crashes", check=lambda: __import__("os").abort()),
    patch("toy.skipped", check=lambda: exec("raise Unavailable('no device')")),
    patch("toy.old", gate={"toy": "<1"}),
"""
HANGS = """
    import os, time
    os.fork()
    open(f"pid-{os.getpid()}", "w").close()
    time.sleep(600)
"""


def test_each_result_is_reported_as_json(sandbox):
    toy.install(sandbox, EVERY_RESULT)
    result = sandbox.cli("verify", "--json")
    output = json.loads(result.stdout)
    assert (result.returncode, output["ok"], output["schema_version"]) == (1, False, 1)
    assert {row["id"]: row["result"] for row in output["results"]} == {
        "toy.fixed": "fixed",
        "toy.idle": "not-needed",
        "toy.broken": "still-broken",
        "toy.failed": "still-broken",
        "toy.crashes": "crashed",
        "toy.skipped": "skipped",
    }


def test_it_exits_0_when_nothing_chosen_is_broken(sandbox):
    toy.install(sandbox, EVERY_RESULT)
    result = sandbox.cli("verify", "toy.fixed", "toy.skip*")
    assert result.returncode == 0
    assert " ".join(result.stdout.split()) == "fixed toy.fixed skipped toy.skipped no device 1 fixed, 1 skipped"


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()  # a zombie is init's to collect
    except OSError:
        return False


def test_a_check_that_hangs_is_reported_and_leaves_no_process(sandbox):
    toy.install(sandbox, 'patch("toy.hangs", check=lambda: __import__("hangs"))')
    sandbox.write("hangs.py", HANGS)
    result = sandbox.cli("verify", "--timeout", "2")
    assert result.returncode == 1 and result.stdout.startswith("hung")
    pids = [int(file.name[4:]) for file in sandbox.folder.glob("pid-*")]
    time.sleep(0.2)
    assert len(pids) == 4 and not any(map(is_running, pids))


def test_a_torch_that_cannot_be_imported_is_a_failure(sandbox):
    sandbox.write("torch/__init__.py", "raise ImportError('undefined symbol')")
    result = sandbox.cli("verify")
    assert result.returncode == 1 and "undefined symbol" in result.stdout


def test_so_is_an_environment_without_torch(sandbox):
    assert sandbox.cli("verify").returncode == 1
