import json
import subprocess
import sys

import pytest

from tests import toy

EVERY_STATE = """
    patch("toy.active", summary="Keeps [bold]text[/bold] :smile: \\x1b[31m as text."),
    patch("toy.failed", apply=lambda edits: 1 / 0, at_risk="every answer."),
    patch("toy.old", gate={"toy": "<1"}),
    patch("toy.elsewhere", target="absent_package"),
    patch("toy.hopeless", probe=lambda: exec("raise Unavailable('the kernel has no sink')")),
    patch("toy.off"),
    patch("toy.later", target="toy.missing"),
    patch("toy.name-only", stand_in=True),
"""


def as_json(sandbox, *arguments, **variables):
    result = sandbox.cli("report", "--json", *arguments, **variables)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def package(sandbox, name, version, body=""):
    """Only a version and a way to fail: these packages stand for wheels that cannot be imported."""
    sandbox.write(f"{name}/version.py", f"__version__ = {version!r}\n")
    sandbox.write(f"{name}/__init__.py", body or "raise ImportError('undefined symbol: _ZN3c10')")


def test_json_has_every_state_with_its_reason(sandbox):
    toy.install(sandbox, EVERY_STATE)
    sandbox.write("toy/__init__.py", "__version__ = '1.5'\nprint('noise on import')\n")
    report = as_json(sandbox, COMPATPATCH_DISABLE="toy.off")
    assert report["schema_version"] == 1 and report["versions"] == {"toy": "1.5"}
    assert {row["id"]: (row["state"], row["reason"]) for row in report["patches"] if row["id"].startswith("toy.")} == {
        "toy.active": ("active", "toy 1.5 is installed"),
        "toy.name-only": ("active", "toy 1.5 is installed"),
        "toy.failed": ("failed", "ZeroDivisionError: division by zero"),
        "toy.old": ("not-needed", "toy 1.5 is outside <1"),
        "toy.elsewhere": ("not-installed", "absent_package is not installed"),
        "toy.hopeless": ("unavailable", "the kernel has no sink"),
        "toy.off": ("disabled", "turned off by COMPATPATCH_DISABLE"),
        "toy.later": ("waiting", "toy.missing has not been imported yet"),
    }


def test_the_short_view_leads_with_what_is_wrong_and_keeps_text_as_text(sandbox):
    toy.install(sandbox, EVERY_STATE)
    text = sandbox.cli("report").stdout
    order = [text.index(part) for part in ("Failed (1)", "every answer", "Active", "no sink", "Stand-ins", "Others")]
    assert order == sorted(order) and "toy.old" not in text
    assert "[bold]text[/bold] :smile: \\x1b[31m" in text and "\x1b" not in text
    assert "toy 1.5 is outside <1" in sandbox.cli("report", "--all").stdout


def test_a_running_program_gets_the_same_report(sandbox):
    toy.install(sandbox)
    program = "import compatpatch.auto, compatpatch; compatpatch.apply(); import toy; print(compatpatch.report())"
    assert sandbox.python(program).stdout == sandbox.cli("report").stdout


def test_without_torch(sandbox):
    assert "Untested stack: torch is not installed" in sandbox.cli("report").stdout


@pytest.mark.parametrize(
    ("body", "cause"),
    [("", "undefined symbol"), ("import os; os.abort()", "signal 6"), ("raise SystemExit(3)", "SystemExit: 3")],
)
def test_with_a_torch_that_cannot_be_imported(sandbox, body, cause):
    package(sandbox, "torch", "2.7.1+cu126", body)
    report = as_json(sandbox)
    assert report["versions"] == {"torch": "2.7.1+cu126"} and report["tested"]
    assert len(report["problems"]) == 1 and cause in report["problems"][0]


@pytest.mark.parametrize(
    ("torch", "vendor", "version", "advice"),
    [
        ("2.7.1", "torch_xla", "2.9.0", "Install 'torch-xla==2.7.*', or 'torch==2.9.*'."),
        ("2.9.0+cpu", "torch_npu", "2.7.1.post2", "Install 'torch-npu==2.9.*', or 'torch==2.7.*'."),
        ("2.16.0", "torch_xla", "2.9.0", "Install 'torch==2.9.*'."),
    ],
)
def test_a_vendor_package_built_for_another_torch_is_named(sandbox, torch, vendor, version, advice):
    package(sandbox, "torch", torch)
    package(sandbox, vendor, version)
    problem = as_json(sandbox)["problems"][0]
    assert problem.startswith(f"{vendor} {version} is built for torch") and problem.endswith(advice)


@pytest.mark.parametrize(
    ("version", "reason"),
    [
        ("2.9.0.dev20250825+cu126", "pre-release"),
        ("2.7.1+git8243a25", "a vendor's own build"),
        ("2.99.0", "newer than any tested"),
        ("2.7.0", "the nearest tested stack is torch 2.7.1"),
    ],
)
def test_untested_stacks_are_explained(sandbox, version, reason):
    package(sandbox, "torch", version)
    report = as_json(sandbox)
    assert not report["tested"] and reason in report["tested_reason"]


def test_stale_metadata_is_noted(sandbox):
    package(sandbox, "torch", "2.7.1")
    sandbox.metadata("torch", "2.6.0")
    assert as_json(sandbox)["notes"] == ["torch calls itself 2.7.1, which counts, but its metadata says 2.6.0."]


def test_the_fingerprint_follows_settings_and_versions_but_not_imports(sandbox):
    toy.install(sandbox)
    program = "import compatpatch; compatpatch.apply(); %s; print(compatpatch.report().fingerprint)"
    plain = sandbox.python(program % "pass").stdout
    assert plain == sandbox.python(program % "import toy", COMPATPATCH_LOG="debug").stdout
    others = [sandbox.python(program % "pass", COMPATPATCH_DISABLE="toy.*").stdout]
    others.append(sandbox.python(program % "pass", COMPATPATCH_STRICT="1").stdout)
    sandbox.write("toy/__init__.py", "__version__ = '1.6'\n")
    others.append(sandbox.python(program % "pass").stdout)
    sandbox.write("toy_patches-1.0.dist-info/METADATA", "Name: toy_patches\nVersion: 1.1\n")
    others.append(sandbox.python(program % "pass").stdout)
    assert len({plain, *others}) == 5


def test_a_closed_pipe_ends_it_quietly(sandbox):
    command = [sys.executable, "-m", "compatpatch", "report", "--all"]
    with subprocess.Popen(command, env=sandbox.environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["reprot"], "Did you mean 'report'?"),
        (["report", "--torch", "new"], "such as '2.10'"),
        (["report", "--torch", "2.1"], "torch 2.1 is older than 2.4"),
        (["run"], "a command"),
    ],
)
def test_bad_arguments_get_one_line(sandbox, arguments, message):
    result = sandbox.cli(*arguments)
    assert result.returncode == 2 and message in result.stderr and result.stderr.count("\n") == 1


@pytest.mark.parametrize("typed", [" V2.10 ", "2.10.1+cu128", "torch==2.10.*", "2.10.0-rc1"])
def test_a_release_may_be_typed_as_a_version_or_a_requirement(sandbox, typed):
    assert as_json(sandbox, "--torch", typed)["upgrade"]["torch"] == "2.10"


def test_strict_mode_under_run_does_not_stop_the_report(sandbox):
    sandbox.plugin("raise RuntimeError('oops')")
    result = sandbox.cli("run", sys.executable, "-m", "compatpatch", "report", COMPATPATCH_STRICT="1")
    assert result.returncode == 0 and "oops" in result.stdout
