"""What `scan` and `explain` say of this stack's release is what the wheel does."""

import importlib
import importlib.util
import inspect
import mmap
import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

from compatpatch._census.index import census, expand, index_of
from compatpatch._cli import main
from compatpatch.patches._census.causes.table import BUGS
from compatpatch.patches._census.spellings import BACKPORTS
from compatpatch.patches._rows.places import ABSENT, load, peek, split

PACKAGE = "torch_xla" if importlib.util.find_spec("torch_xla") else "torch"
RELEASE = ".".join(importlib.import_module(PACKAGE).__version__.split(".")[:2])

pytestmark = pytest.mark.skipif(
    bool(importlib.util.find_spec("torch_npu")) or RELEASE not in census(PACKAGE), reason="this stack is not recorded"
)


def test_each_name_that_counts_as_covered_is_there():
    warnings.simplefilter("ignore")
    patched = census(PACKAGE)[RELEASE].patched
    named = [place for place, entry in patched.items() if entry.patches]
    for place in named:  # all first: a patch may supply a name in one module on the import of another
        load(place)
    absent = [place for place in named if peek(place) is ABSENT]
    assert named and not absent, f"{absent[:10]}: python -m tools.census record"


def test_explain_knows_which_module_each_backport_stands_for():
    patched = census(PACKAGE)[RELEASE].patched
    modules = [load(place) for place, entry in patched.items() if ":" not in place and entry.patches]
    for module in (each for each in modules if each is not ABSENT and each.__name__.startswith("compatpatch.")):
        assert load(BACKPORTS[module.__name__]) is module


def test_no_name_that_counts_as_missing_is_there():
    """Of the modules that are imported already, which is the cheap part of recording the wheel again."""
    native, patched = census(PACKAGE)[RELEASE]
    index = index_of(PACKAGE)
    histories = [item for module in index.texts.keys() & sys.modules.keys() for item in index.module(module).items()]
    elsewhere = [place for place, history in histories if {entry[0] for entry in history.values()} != {"foreign"}]
    absent = [place for place in elsewhere if ":" in place and place not in native and place not in patched]
    owners = {place: patched.get(owner) or native[owner] for place in absent if (owner := split(place)[0]) in native}
    defined = [place for place, owner in owners.items() if owner.description.startswith(("module", "class"))]
    there = [place for place in defined if split(place)[1] in getattr(peek(split(place)[0]), "__dict__", ())]
    there = [place for place in there if not inspect.ismodule(peek(place))]
    assert defined and not there, f"{there[:10]}: python -m tools.census record"


@pytest.mark.skipif(PACKAGE != "torch", reason="the same as on torch alone")
@pytest.mark.parametrize("bug", [bug for bug in BUGS if bug.sign], ids=lambda bug: bug.title)
def test_a_bug_is_in_the_releases_that_explain_names(bug):
    files, pattern = bug.sign
    sources = [file for file in Path(sys.modules[PACKAGE].__path__[0]).glob(files) if file.stat().st_size]
    is_named = RELEASE in expand(bug.releases or f"{bug.since}+", list(census(PACKAGE)))
    assert sources and any(holds(source, pattern) for source in sources) == is_named


def holds(file, pattern):
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return bool(re.search(pattern.encode(), data))


@pytest.mark.skipif(PACKAGE != "torch", reason="the same as on torch alone")
def test_explain_asks_the_installed_torch(capfd):
    def explain(what):
        assert main(["explain", what]) == 0
        return " ".join(capfd.readouterr().out.split())

    assert "aten.mm.default: " in explain("aten.mm")
    error = "NotImplementedError: Operator aten.amax.default does not have a sharding strategy registered."
    assert explain(error).startswith("aten.amax Here torch " + RELEASE)
    assert ("Here active: " if RELEASE in ("2.4", "2.5") else "Here not needed: ") in explain("moves.fsdp")
    with pytest.raises(SystemExit):
        main(["explain", "aten.amaxx"])
    assert "Did you mean 'aten.amax'?" in capfd.readouterr().err


@pytest.mark.unforked
def test_explain_asks_torch_though_its_output_is_closed():
    command = [sys.executable, "-m", "compatpatch", "explain", "aten.topk"]
    assert subprocess.run(command, preexec_fn=lambda: os.close(1)).returncode == 0
