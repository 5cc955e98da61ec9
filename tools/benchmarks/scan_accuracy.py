"""``python -m tools.benchmarks.scan_accuracy``: holds the verdicts of `scan --follow` against the jobs' real runs."""

from __future__ import annotations

import argparse
import dataclasses
import fnmatch
import functools
import os
import re
import sys
from collections import Counter
from pathlib import Path
from unittest import mock

from compatpatch._census.releases import chosen_releases
from compatpatch._scan.files import find_files
from compatpatch._scan.findings import Scanned, scan_files
from compatpatch._scan.programs import follow_imports
from compatpatch._scan.summary import AT_RISK, BLOCKED, CLEAR, Summary, summarise
from compatpatch.patches._stacks import TESTED, VENDORS

from .. import stacks
from ..jobs import JOBS, Job, record, runner

_ON_A_NAME = re.compile(r"(ImportError|ModuleNotFoundError|AttributeError|TypeError): ")
_PROGRAMS = stacks.ROOT / "tools" / "jobs" / "programs"
_OURS = ("compatpatch", "patches", "tools")
_KINDS = ("fails on a name or parameter", "fails otherwise", "runs")


@functools.cache
def _scan_library(root: str) -> list[Scanned]:
    return list(scan_files(find_files([root])[0]))


@functools.cache
def scan(pins: str, module: str, vendors: frozenset[str]) -> Summary:
    """As `compatpatch scan --follow` on the job's program, except that the rest of this repository is left out."""
    sites = runner.environment_with(pins, "torch-2.7.1")["PYTHONPATH"].split(os.pathsep)
    with mock.patch.object(sys, "path", [*sites, *sys.path]):
        start = follow_imports([str(_PROGRAMS / f"{module}.py")])
    own = [file for file in start.files if Path(file).parent == _PROGRAMS]
    libraries = [root for root in start.libraries if Path(root) not in [stacks.ROOT / name for name in _OURS]]
    summary = summarise({}, [each for root in (*own, *libraries) for each in _scan_library(root)], [], start.files)
    return summary.without(set(VENDORS) - vendors - start.packages)


def judge(job: Job, stack: str, mode: str, result: record.Result) -> tuple[str, str, bool]:
    """How the run went, the verdict, and whether the scan has a missing use of what the run's error names."""
    scanned = scan(job.pins, job.module, frozenset(TESTED[stack]))
    summary = dataclasses.replace(scanned, releases=chosen_releases(TESTED[stack])[0])
    kind = _KINDS[2] if not isinstance(result, str) else _KINDS[not _ON_A_NAME.match(result)]
    missing = {
        word for each in summary.uncovered(patched=mode == "patched") for word in re.findall(r"\w+", each.drift.name)
    }
    quoted = re.findall(r"(?:name|named|attribute|argument) '(?:[\w.]*\.)?(\w+)'", str(result))
    return kind, summary.outcome(patched=mode == "patched"), any(name in missing for name in quoted)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmarks.scan_accuracy", description=__doc__)
    parser.add_argument("jobs", nargs="?", default="*", metavar="PATTERN", help="the jobs to take (default: all)")
    pattern, results = parser.parse_args().jobs, record.load()
    counts: Counter[tuple[str, str]] = Counter()
    named = 0
    for job in (job for job in JOBS if fnmatch.fnmatch(job.name, pattern)):
        for stack, runs in results.get(job.name, {}).items():
            for mode, result in runs.items():
                kind, verdict, is_named = judge(job, stack, mode, result)
                counts[kind, verdict] += 1
                named += is_named
                if (kind == _KINDS[0] and not is_named) or (kind == _KINDS[2] and verdict == BLOCKED):
                    print(f"{job.name} on {stack}, {mode}: {verdict}, but it {kind}: {result}", flush=True)
    print(f"\n| the run | {BLOCKED} | {AT_RISK} | {CLEAR} |\n| --- | --- | --- | --- |")
    for kind in _KINDS:
        print(f"| {kind} | {' | '.join(str(counts[kind, verdict]) for verdict in (BLOCKED, AT_RISK, CLEAR))} |")
    print(f"\nThe scan lists the very name of the error for {named} runs.")


if __name__ == "__main__":
    main()
