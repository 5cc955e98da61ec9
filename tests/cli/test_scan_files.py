"""Which files `scan` reads, and how."""

import contextlib
import json
import os
import pty
import subprocess
import sys

import pytest

from compatpatch._census.releases import installed_release
from compatpatch._cli import main

SOURCE = "# coding line\nname = 'é'\nfrom torch.distributed.fsdp import fully_shard\n"
NEWER = "from torch.distributed.tensor.experimental._context_parallel import flex_cp_allgather"  # from 2.10


@pytest.fixture
def scan(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*paths):
        assert main(["scan", *(paths or ["."]), "--torch", "2.5", "--json"]) == 0
        result = json.loads(capsys.readouterr().out)
        found = [tuple(filter(None, (use["file"], use["cell"], use["line"]))) for use in result["uses"]]
        return found, [(skipped["file"], skipped["reason"]) for skipped in result["skipped"]]

    return run


@pytest.mark.parametrize(
    "data",
    [
        SOURCE.encode("utf-8-sig"),
        SOURCE.encode("utf-16"),
        SOURCE.replace("\n", "\r\n").encode(),
        SOURCE.replace("\n", "\r").encode(),
        SOURCE.replace("coding line", "-*- coding: latin-1 -*-").encode("latin-1"),
        SOURCE.replace("é", "\u2028\f\\d").rstrip().encode(),
    ],
    ids=["bom", "utf-16", "crlf", "cr", "declared", "odd-characters"],
)
def test_encodings_and_line_ends(scan, tmp_path, data):
    (tmp_path / "a.py").write_bytes(data)
    assert scan() == ([("a.py", 3)], [])


def test_notebooks(scan, tmp_path):
    cells = [
        ("markdown", "torch.distributed.fsdp.fully_shard"),
        ("code", ["%pip install x \\\n", "  y\n", "files = !ls\n", "import torch.distributed as dist\n", "dist?"]),
        ("code", "%%bash\nls | wc -l $("),
        ("code", "def broken(:"),
        ("code", "%%time\r\nif x:\r\n    !ls\r\nawait dist.fsdp.fully_shard(m)"),
        ("code", "y = (1\n% 2)\ndist.fsdp.FSDPModule"),
    ]
    notebook = {"cells": [{"cell_type": kind, "source": source} for kind, source in cells]}
    (tmp_path / "n.ipynb").write_text(json.dumps(notebook), encoding="utf-8-sig")
    found, [(file, reason)] = scan()
    assert found == [("n.ipynb", 5, 4), ("n.ipynb", 6, 3)]
    assert file == "n.ipynb" and reason.startswith("cell 4: syntax error at line 1")


@pytest.mark.parametrize(
    ("name", "data", "reason"),
    [
        ("bad.py", b"\ndef f(:", "syntax error at line 2"),
        ("bad.py", b"x = 1\0", "syntax error"),
        ("bad.py", b"\n\nx = '\xe9'", "not in UTF-8"),
        ("bad.py", b"# coding: nonsense", "not in UTF-8"),
        ("bad.py", b"#" * 5_000_001, "limit of 5 MB"),
        ("bad.py", b"x = " + b"(" * 5000 + b")" * 5000, "nested"),
        ("bad.py", SOURCE.encode() + b"x = 1" + b" + 1" * 600, "limit of 500 levels"),
        ("bad.py", SOURCE.encode() + b"x" + b".y" * 200_000, "nested"),
        ("bad.ipynb", b"{", "not a notebook"),
        ("bad.ipynb", b'{"cells": [1]}', "not a notebook"),
        ("bad.ipynb", b"[" * 100_000, "not a notebook"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_named_and_the_rest_are_scanned(scan, tmp_path, name, data, reason):
    (tmp_path / name).write_bytes(data)
    (tmp_path / "good.py").write_text(SOURCE + "x = 1" + " + 1" * 450, encoding="utf-8")
    found, [skipped] = scan()
    assert found == [("good.py", 3)] and skipped[0] == name and reason in skipped[1]


def test_loops_environments_and_pipes_are_not_followed(scan, tmp_path):
    project = tmp_path / "project"
    for name in ("a.py", "env/lib/b.py", "conda/c.py", ".git/d.py", "x/site-packages/e.py", "../outside.py"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(SOURCE, encoding="utf-8")
    (project / "env/pyvenv.cfg").touch()
    (project / "conda/conda-meta").mkdir()
    for link, target in {"loop": ".", "up": "..", "0.py": "a.py", "self.py": "self.py"}.items():
        (project / link).symlink_to(target)
    os.mkfifo(project / "pipe.py")
    found, skipped = scan("project", "project/a.py")
    assert found == [("project/a.py", 3)]
    assert [file for file, _ in skipped] == ["project/up", "project/pipe.py", "project/self.py"]
    assert scan("project/env")[0] == [("project/env/lib/b.py", 3)]


def test_an_installed_package_is_read_and_not_run(sandbox):
    sandbox.write("site/library/__init__.py", "raise SystemExit(9)")
    sandbox.write("site/library/part/a.py", SOURCE)
    sandbox.write("site/some_project-1.dist-info/METADATA", "Name: some-project\nVersion: 1\n")
    sandbox.write("site/some_project-1.dist-info/RECORD", "library/part/a.py,,\n")
    path = os.pathsep.join([str(sandbox.folder / "site"), sandbox.environment["PYTHONPATH"]])
    result = sandbox.cli("scan", "library", "library.part", "some_project", "--all", "--torch", "2.5", PYTHONPATH=path)
    assert result.returncode == 0 and result.stdout.count("a.py:3: covered") == 1 and not result.stderr


def test_many_files_give_the_same_result_in_order(scan, tmp_path):
    names = [f"{number:03}.py" for number in range(250)]
    for name in names:
        (tmp_path / name).write_text(SOURCE, encoding="utf-8")
    assert scan() == ([(name, 3) for name in names], [])


def test_text_keeps_a_files_name_as_text(tmp_path, capsys):
    (tmp_path / "[bold]\x1b[31m.py").write_text(SOURCE, encoding="utf-8")
    assert main(["scan", str(tmp_path), "--torch", "2.5", "--all"]) == 0
    *_, last = capsys.readouterr().out.splitlines()
    name = "torch.distributed.fsdp.fully_shard"
    assert last == f"{tmp_path}/[bold]\\x1b[31m.py:3: covered: {name} (patch moves.fsdp; in torch 2.6 to 2.16)"


def test_the_verdict_and_the_blockers_come_first(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.py").write_text(f"{SOURCE}{NEWER}\ndef f(): flex_cp_allgather()\n", encoding="utf-8")
    assert main(["scan", "a.py", "--torch", "2.5"]) == 1
    text = capsys.readouterr().out
    assert text.startswith("On torch 2.5 with compatpatch, the file cannot be imported, for want of 1 name.\n")
    assert "Fails on import:\n  a.py:4: missing: " in text and "Fails if reached:\n  a.py:5: missing: " in text
    assert "it can run on torch 2.10 to 2.16." in text and "Not checked:" in text and "fully_shard" not in text


def test_following_a_program_into_its_libraries(tmp_path, capsys, monkeypatch):
    files = {
        "site/library/__init__.py": "from .core import run",
        "site/library/core.py": "import json, torch\ndef run(): from . import extra",
        "site/library/extra.py": NEWER,
        "site/unrelated/__init__.py": NEWER,
        "job/helper.py": "from library import extra",
        "job/starts.py": "import library, not_installed",
        "job/stops.py": "import helper",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path / "site")
    for program, verdict in {"starts": "at-risk", "stops": "blocked"}.items():
        assert main(["scan", "--follow", str(tmp_path / f"job/{program}.py"), "--torch", "2.5", "--json"]) == 1
        result = json.loads(capsys.readouterr().out)
        assert (result["verdict"]["patched"], result["files"], result["uncovered"]) == (verdict, 4, 1)


@pytest.mark.skipif(bool(installed_release("torch_xla")), reason="torch_xla is installed")
@pytest.mark.parametrize(
    ("program", "options", "code"),
    [
        ("import library", [], 0),
        ("import library", ["--torch-xla", "2.7"], 1),
        ("import library\ndef main(): import torch_xla", [], 1),
        ("import library.tpu", [], 1),
        ("import torch_xla.core as core, torch, library", [], 1),
        ("import library", ["library"], 1),
    ],
)
def test_a_librarys_code_for_an_absent_vendor_is_not_reached(tmp_path, capsys, monkeypatch, program, options, code):
    (tmp_path / "site/library").mkdir(parents=True)
    (tmp_path / "site/library/__init__.py").write_text("def pod(): from torch_xla.distributed import xla_dist")
    (tmp_path / "site/library/tpu.py").write_text("import torch_xla")
    (tmp_path / "train.py").write_text(program)
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert main(["scan", "--follow", str(tmp_path / "train.py"), *options, "--torch", "2.7"]) == code
    assert ("uses of torch_xla, which is not installed; --torch-xla" in capsys.readouterr().out) == (not code)


def test_what_the_start_imports_is_listed_before_the_rest_of_a_library(tmp_path, capsys):
    (tmp_path / "library").mkdir()
    (tmp_path / "library/__init__.py").write_text("import torch\ndef f(): torch.mm(a, b, out_dtype=c)")
    (tmp_path / "library/extra.py").write_text(f"{NEWER}\n{NEWER}")
    (tmp_path / "train.py").write_text("import library")
    main(["scan", "--follow", str(tmp_path / "train.py"), "--torch", "2.5"])
    near, far = capsys.readouterr().out.split("Fails if reached, in files that the start does not import:")
    assert "__init__.py:2" in near and "extra.py:1" in far and "extra.py" not in near


def test_a_stand_in_lets_only_its_library_import(tmp_path, capsys):
    for library, verdict in {"torchtitan": "at-risk", "other": "blocked"}.items():
        (tmp_path / library).mkdir()
        (tmp_path / library / "a.py").write_text("from torch.distributed.tensor.placement_types import _StridedShard")
        assert main(["scan", str(tmp_path / library), "--torch", "2.4", "--json"]) == 1
        assert json.loads(capsys.readouterr().out)["verdict"]["patched"] == verdict


def test_a_row_that_is_gated_on_a_library_covers_only_that_library(tmp_path):
    for library, code in {"nemo_automodel": 0, "other": 1}.items():
        (tmp_path / library).mkdir()
        (tmp_path / library / "a.py").write_text("from torch.distributed.pipelining.microbatch import BlockMask")
        assert main(["scan", str(tmp_path / library), "--torch", "2.7"]) == code


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("arguments", [["scan", "a.py", "--json"], ["explain", "torch.load"]])
def test_output_that_cannot_be_written(sandbox, arguments):
    sandbox.write("a.py", SOURCE)
    command = [sys.executable, "-m", "compatpatch", *arguments, "--torch", "2.6"]
    with open("/dev/full", "w") as full:
        done = subprocess.run(command, cwd=sandbox.folder, env=sandbox.environment, stdout=full, stderr=subprocess.PIPE)
    (line,) = done.stderr.decode().splitlines()
    assert done.returncode == 2 and "cannot write the output: No space left" in line


def test_a_terminal_gets_a_progress_bar_beside_clean_json(sandbox):
    sandbox.write("a.py", SOURCE)
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "compatpatch", "scan", "a.py", "--json", "--torch", "2.6"]
    environment = {**sandbox.environment, "TERM": "xterm"}
    result = subprocess.run(command, cwd=sandbox.folder, env=environment, stdout=subprocess.PIPE, stderr=terminal)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as stream:
        while chunk := stream.read(4096):
            shown += chunk
    assert b"1/1 files" in shown and json.loads(result.stdout)["files"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["no_such_thing"], "'no_such_thing' is neither a path nor an installed package."),
        ([""], "'' is neither"),
        (["."], "No Python file or notebook in '.'."),
        ([".", "--torch", "2.1"], "Expected a release of torch from 2.4 to 2.16, got '2.1'."),
        ([".", "--torch-xla", "latest"], "Expected a release of torch_xla from 2.4 to 2.9, got 'latest'."),
    ],
)
def test_bad_input_gets_one_line(tmp_path, capsys, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        main(["scan", *arguments])
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize("command", [["scan", "a.py"], ["explain", "moves.fsdp"]])
def test_without_torch_it_says_why_it_answers_for_the_newest_release(sandbox, command):
    sandbox.write("a.py", SOURCE)
    assert "torch is not installed, so this is for the newest release" in sandbox.cli(*command).stderr
    assert not sandbox.cli(*command, "--torch", "2.5").stderr
