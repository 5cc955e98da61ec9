"""``python -m tools.benchmarks.scan FOLDER``: how the time of a scan grows with the source, on copies of a library."""

from __future__ import annotations

import argparse
import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .. import stacks


def measure(folder: Path) -> tuple[int, float, float]:
    """The number of files, the seconds that passed, and the seconds of CPU."""
    command = [sys.executable, "-m", "compatpatch", "scan", str(folder), "--json"]
    start, before = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(command, env=stacks.environment(), stdout=subprocess.PIPE)
    if not done.stdout:
        sys.exit(done.returncode)
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return json.loads(done.stdout)["files"], time.perf_counter() - start, cpu


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmarks.scan", description=__doc__)
    parser.add_argument("folder", type=Path, help="a library's source, such as that of transformers")
    source = parser.parse_args().folder
    if not source.is_dir():
        parser.error(f"{source} is not a folder")
    with tempfile.TemporaryDirectory() as scratch:
        first = 0.0
        for copies in (1, 2):
            shutil.copytree(source, Path(scratch, f"copy{copies}"), ignore=shutil.ignore_patterns("__pycache__"))
            files, seconds, cpu = measure(Path(scratch))
            first = first or cpu
            print(f"{files} files: {seconds:.1f} s, {cpu:.1f} s of CPU, {cpu / first:.2f} times the first")


if __name__ == "__main__":
    main()
