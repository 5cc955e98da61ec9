"""Run published libraries on torch releases. Exits 1 unless every patched run reaches its job's number."""

from __future__ import annotations

import argparse

from .. import stacks
from . import JOBS, record
from .runner import run


def main() -> int:
    jobs = {job.name: job for job in JOBS}
    parser = argparse.ArgumentParser(prog="python -m tools.jobs", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"default: all of {', '.join(jobs)}")
    parser.add_argument(
        "--stack",
        action="append",
        choices=stacks.NAMES,
        metavar="NAME",
        help="default: the job's own, and one it breaks on",
    )
    parser.add_argument("--mode", choices=["patched", "unpatched", "both"], default="patched")
    parser.add_argument("--record", action="store_true", help="keep the outcomes, and update docs/libraries.md")
    parser.add_argument("--verbose", action="store_true", help="show what the jobs print, and their tracebacks")
    options = parser.parse_args()
    if unknown := [name for name in options.jobs if name not in jobs]:
        parser.error(f"unknown job {unknown[0]!r}. Choose from: {', '.join(jobs)}")

    failed = False
    for job in (jobs[name] for name in options.jobs or jobs):
        for stack in options.stack or (job.breaks_on, job.home):
            for mode in ("unpatched", "patched") if options.mode == "both" else (options.mode,):
                outcome = run(job, stack, patched=mode == "patched", verbose=options.verbose)
                verdict = record.verdict(job, outcome)
                print(f"{verdict:5} {job.name} on {stack}, {mode}: {outcome}", flush=True)
                failed |= mode == "patched" and verdict != "ok"
                if options.record:
                    record.add(job, stack, mode, outcome)
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
