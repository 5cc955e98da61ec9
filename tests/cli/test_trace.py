"""`compatpatch trace` on a toy package. tests/patches/trace has what needs torch."""

import functools
import json
import os
import signal
import subprocess
import sys

import pytest

from compatpatch._trace import text
from compatpatch._trace.journal import MOST_COUNTED, Journal, read_all
from compatpatch._trace.summary import summarize

PATCHES = """
import sys
from compatpatch.patches._rows import Renamed

def patch(name, apply):
    return Patch(id=f"toy.{name}", summary="", symptom="", target="toy", apply=lambda e: apply(e, sys.modules["toy"]),
                 check=print)

def serve_later(edits, toy):
    def __getattr__(name):
        if name == "later":
            return 2
        raise AttributeError(name)
    edits.set(toy, "__getattr__", __getattr__)

PATCHES = [
    patch("name", lambda edits, toy: edits.set(toy, "new", 1)),
    patch("later", serve_later),
    patch("method", lambda edits, toy: edits.set(toy.Thing, "method", lambda self: 3)),
    patch("property", lambda edits, toy: edits.set(toy.Thing, "size", property(lambda self: 4))),
    patch("wrap", lambda edits, toy: edits.wrap(toy, "inner", lambda inner: lambda: inner() + 1)),
    patch("alias", lambda edits, toy: edits.alias_module("toy_alias", "json")),
    patch("imported", lambda edits, toy: (edits.alias_module("toy_imported", "json"), __import__("toy_imported"))),
    patch("copy", lambda edits, toy: Renamed("toy:new", "toy:copy").close(edits)),
    patch("entry", lambda edits, toy: edits.set_item(sys.modules, "toy_entry", toy)),
]
"""
START = "import compatpatch, toy; compatpatch.apply('toy.*')\n"


def trace(sandbox, source, **variables):
    sandbox.write("toy.py", "class Thing: pass\ndef inner(): return 4\ndef outer(): return inner()")
    sandbox.plugin(PATCHES)
    sandbox.write("train.py", START + source)
    result = sandbox.cli("trace", "--json", "report.json", "--", sys.executable, "train.py", **variables)
    return result, json.loads((sandbox.folder / "report.json").read_text())


@pytest.mark.parametrize(
    ("source", "patch", "name"),
    [
        ("from toy import new", "name", "toy.new"),
        ("assert toy.later == 2", "later", "toy.later"),
        ("assert hasattr(toy.Thing, 'method')", "method", "Thing.method"),
        ("assert toy.Thing().size == 4", "property", "Thing.size"),
        ("assert toy.outer() == 5", "wrap", None),
        ("import toy_alias", "alias", "toy_alias"),
        ("import toy_imported", "imported", "toy_imported"),
        ("toy.copy", "copy", "toy.copy"),
        ("import toy_entry", "entry", "toy_entry"),
    ],
)
def test_a_patch_is_kept_if_it_is_used_or_its_use_cannot_be_seen(sandbox, source, patch, name):
    result, report = trace(sandbox, source)
    assert result.returncode == 0, result.stderr
    assert set(report["patches"]) == {f"toy.{patch}", "toy.entry", "toy.imported", *["toy.name"] * (patch == "copy")}
    names = [(entry["line"], entry["name"], entry["patch"]) for entry in report["names"]]
    assert names == [("train.py:2", name, f"toy.{patch}")] * bool(name)


def test_a_name_may_be_found_by_listing_its_module(sandbox):
    result, report = trace(sandbox, "import inspect; assert 'new' in dir(toy) and inspect.getattr_static(toy, 'inner')")
    assert result.returncode == 0 and "toy.name" in report["patches"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("code", [0, 3])
def test_the_status_is_the_jobs_though_nothing_can_be_written(sandbox, code):
    command = [sys.executable, "-m", "compatpatch", "trace", "--json", "/dev/full", "sh", "-c", f"exit {code}"]
    with open("/dev/full", "w") as full:
        assert subprocess.run(command, env=sandbox.environment, stdout=full, stderr=full).returncode == code


def test_a_killed_fork_is_heard_and_absent_ranks_are_named(sandbox):
    source = "import os\nif not os.fork():\n toy.new; os.kill(os.getpid(), 9)\nos.wait(); raise SystemExit(7)"
    result, report = trace(sandbox, source, RANK="1", WORLD_SIZE="4")
    assert (result.returncode, report["status"], report["names"][0]["line"]) == (7, 7, "train.py:4")
    assert "This report lacks ranks 0, 2-3." in text.lines({**report, "torch": ["2.7.1"]})


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_job_and_the_report_still_comes(sandbox, number):
    command = [sys.executable, "-m", "compatpatch", "trace", "sh", "-c", "echo ready; exec sleep 600"]
    heed = functools.partial(signal.signal, number, signal.SIG_DFL)  # a shell's background job ignores SIGINT
    options = {"env": sandbox.environment, "stdout": subprocess.PIPE, "text": True, "preexec_fn": heed}
    with subprocess.Popen(command, **options) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(60) == -number and f"the job ended with signal {number:d}" in process.stdout.read()


def test_bad_arguments_are_refused_before_the_job_starts(sandbox):
    result = sandbox.cli("trace", "--json", "no/such/folder", "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (2, "") and "cannot write 'no/such/folder'" in result.stderr
    assert sandbox.cli("trace").returncode == 2
    result = sandbox.cli("trace", "train.py")
    assert result.returncode == 127 and "compatpatch trace -- python train.py" in result.stderr


def test_nothing_of_it_loads_without_trace(sandbox):
    source = "import compatpatch, sys; compatpatch.apply(); print([m for m in sys.modules if '._trac' in m])"
    assert sandbox.cli("run", sys.executable, "-c", source).stdout == "[]\n"


def test_a_journal_grows_with_its_keys_up_to_a_bound_and_not_with_their_counts(tmp_path):
    journal = Journal(str(tmp_path), dict)
    for key in [0] * 1000 + list(range(MOST_COUNTED + 5)):
        journal.count(key, lambda: {"kind": "toy"}, 3)
    (records,) = read_all(tmp_path)
    assert len(records) == MOST_COUNTED + 2 and records[1] == {"kind": "toy", "count": 1001, "bytes": 3003}
    assert len(summarize([records], 0)["problems"]) == 1
