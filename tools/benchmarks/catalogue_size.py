"""``python -m tools.benchmarks.catalogue_size``: how start-up grows with the catalogue, on toy patches."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

import compatpatch

from .. import stacks

TARGETS = 20
PATCH = """
from compatpatch import Patch

def apply(edits):
    import toy
    edits.wrap(toy, "function{n}", lambda original: lambda: original())

PATCH = Patch(id="toy.p{n}", summary="", symptom="", target="toy.m{target}", gate={{"toy": "<2.{n}"}},
              requires={requires}, probe=lambda: True, apply=apply, check=print)
"""
START_UP = f"""
import importlib, time, wrapt
from compatpatch._default import engine
from compatpatch._discovery import add_all, modules_below
import compatpatch

engine()
start = time.process_time()
add_all(engine().add, modules_below("toy_patches"))
compatpatch.apply("toy.*")
for target in range({TARGETS}):
    importlib.import_module(f"toy.m{{target}}")
print(time.process_time() - start)
assert all(status.state == "active" for status in compatpatch.status("toy.*"))
"""


def seconds_for(count: int) -> float:
    files = {
        "toy/__init__.py": "__version__ = '1.0'\n" + "".join(f"def function{n}(): pass\n" for n in range(count)),
        "toy_patches/__init__.py": "",
        **{f"toy/m{target}.py": "" for target in range(TARGETS)},
        **{
            f"toy_patches/p{n}.py": PATCH.format(n=n, target=n % TARGETS, requires=["toy.p0"] if n else [])
            for n in range(count)
        },
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_text(text)
        command = [sys.executable, "-c", START_UP]
        return min(float(subprocess.check_output(command, cwd=folder, env=stacks.environment())) for _ in range(7))


def main() -> None:
    size = len(compatpatch.status())
    once, tenfold = seconds_for(size), seconds_for(10 * size)
    print(
        f"{size} patches: {once * 1e3:.0f} ms. {10 * size}: {tenfold * 1e3:.0f} ms, {tenfold / once:.1f} times as long."
    )


if __name__ == "__main__":
    main()
