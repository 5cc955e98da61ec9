"""Each way of installing, into an empty environment."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import compatpatch

ROOT = Path(__file__).resolve().parents[2]
CLEAN = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")}
IS_ON = "import sys; print('compatpatch.auto' in sys.modules)"


def run(*command, cwd=None):
    result = subprocess.run(list(map(str, command)), cwd=cwd, env=CLEAN, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A repository of the working tree, with the wheel and the sdist in dist/."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("compatpatch", "patches", "tools"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ("git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com")
    for step in (["init"], ["add", "."], ["commit", "-m", "test"]):
        run(*git, *step)
    run("uv", "build", cwd=folder)
    return folder


def install(folder, *requirement):
    run("uv", "venv", "-p", sys.executable, folder / "env")
    run("uv", "pip", "install", "-p", folder / "env", *requirement)
    return folder / "env" / "bin"


def wheel(checkout):
    return next(checkout.glob("dist/*.whl"))


def test_the_wheel_has_one_top_level_package_and_needs_no_torch(checkout):
    with zipfile.ZipFile(wheel(checkout)) as archive:
        names = archive.namelist()
        metadata = archive.read(next(name for name in names if name.endswith("/METADATA"))).decode().splitlines()
    assert {name.split("/")[0] for name in names} == {"compatpatch", f"compatpatch-{compatpatch.__version__}.dist-info"}
    assert {"compatpatch/py.typed", "compatpatch/patches/__init__.py"} <= set(names)
    assert all("extra ==" in line for line in metadata if line.startswith("Requires-Dist: torch"))


def test_the_wheel_holds_every_file_of_the_patches(checkout):
    tracked = run("git", "ls-files", "patches", cwd=checkout).stdout.splitlines()
    with zipfile.ZipFile(wheel(checkout)) as archive:
        shipped = {name for name in archive.namelist() if name.startswith("compatpatch/patches")}
    assert shipped == {f"compatpatch/{name}" for name in tracked}


@pytest.mark.parametrize("way", ["wheel", "sdist", "git", "editable"])
def test_it_works_inside_and_outside_the_checkout(checkout, tmp_path, way):
    requirement = {
        "wheel": [wheel(checkout)],
        "sdist": checkout.glob("dist/*.tar.gz"),
        "git": [f"compatpatch @ git+{checkout.as_uri()}"],
        "editable": ["-e", checkout],
    }[way]
    tools = install(tmp_path, *requirement)
    expected = sorted(status.id for status in compatpatch.status())
    for cwd in (tmp_path, checkout):
        for command in ([tools / "compatpatch"], [tools / "python", "-m", "compatpatch"]):
            report = json.loads(run(*command, "report", "--json", cwd=cwd).stdout)
            assert [row["id"] for row in report["patches"]] == expected
    outside = "import importlib.util; print(importlib.util.find_spec('patches'))"
    assert run(tools / "python", "-c", outside, cwd=tmp_path).stdout == "None\n"
    assert run(tools / "compatpatch", "run", tools / "python", "-c", IS_ON, cwd=tmp_path).stdout == "True\n"
    run(tools / "compatpatch", "enable")
    assert run(tools / "python", "-c", IS_ON, cwd=tmp_path).stdout == "True\n"


def test_enable_disable_and_uninstall(checkout, tmp_path):
    tools = install(tmp_path, wheel(checkout))

    def starts_patched():
        result = run(tools / "python", "-I", "-c", IS_ON)
        assert result.stderr == ""
        return result.stdout == "True\n"

    assert not starts_patched()
    for command, expected in (("enable", True), ("enable", True), ("disable", False), ("disable", False)):
        run(tools / "compatpatch", command)
        assert starts_patched() == expected
    run(tools / "compatpatch", "enable")
    run("uv", "pip", "uninstall", "-p", tmp_path / "env", "compatpatch")
    assert not starts_patched()


def test_enable_refuses_where_other_processes_would_not_find_the_package(checkout, tmp_path):
    tools = install(tmp_path, "packaging")
    result = subprocess.run([tools / "python", "-m", "compatpatch", "enable"], cwd=checkout, capture_output=True)
    assert result.returncode == 2 and b"Install it first" in result.stderr
    assert not list(tmp_path.rglob("*compatpatch.pth"))
