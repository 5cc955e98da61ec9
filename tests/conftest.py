"""Toy packages, and fresh interpreters that see them."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


class Sandbox:
    """A folder on the path of the interpreters that it starts."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("COMPATPATCH_")}
        self.environment["PYTHONPATH"] = os.pathsep.join([str(folder), str(ROOT)])

    def write(self, name, text=""):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text), encoding="utf-8")
        return file

    def metadata(self, name, version, entry_points=""):
        self.write(f"{name}-{version}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        self.write(f"{name}-{version}.dist-info/entry_points.txt", entry_points)

    def plugin(self, source, name="toy_patches"):
        self.write(f"{name}.py", "from compatpatch import *\n" + textwrap.dedent(source))
        self.metadata(name, "1.0", f"[compatpatch.patches]\n{name} = {name}\n")

    def run(self, *arguments, stdin=None, **variables):
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            env={**self.environment, **variables},
            cwd=self.folder,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=600,
        )

    def python(self, source, *flags, **variables):
        """Run the source, which must succeed."""
        result = self.run(*flags, "-c", textwrap.dedent(source), **variables)
        assert result.returncode == 0, result.stderr
        return result

    def cli(self, *arguments, **variables):
        return self.run("-m", "compatpatch", *arguments, **variables)


@pytest.fixture
def sandbox(tmp_path):
    return Sandbox(tmp_path)
