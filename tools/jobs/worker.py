"""Runs one job in a stack's interpreter: ``python -m tools.jobs.worker NAME RESULT_FILE [--patched]``."""

from __future__ import annotations

import functools
import importlib
import json
import os
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

from compatpatch.testing import ChildFailed, run_isolated

from . import JOBS, Job

SECONDS = 400


def run_rank(train: Any, rank: int, ranks: int, scratch: str) -> float:
    import torch.distributed as dist

    if ranks > 1:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_WORLD_SIZE=str(ranks))
        dist.init_process_group("gloo", init_method=f"file://{scratch}/store", rank=rank, world_size=ranks)
    return float(train(rank, scratch))


def run(job: Job) -> float:
    """The library is imported once, and the ranks are forked."""
    module, _, function = job.program.partition(":")
    train = getattr(importlib.import_module(f"{__package__}.programs.{module}"), function)
    with tempfile.TemporaryDirectory() as scratch:
        ranks = [functools.partial(run_rank, train, rank, job.ranks, scratch) for rank in range(job.ranks)]
        return run_isolated(ranks, SECONDS)[0]


def main(name: str, result_file: str, *flags: str) -> None:
    if "--patched" in flags:
        importlib.import_module("compatpatch.auto")
    outcome: float | str
    try:
        outcome = run(next(job for job in JOBS if job.name == name))
    except Exception as error:
        traceback.print_exc()
        cause = error.__cause__ or error  # libraries that import lazily wrap the real error
        outcome = (str(error) if isinstance(error, ChildFailed) else f"{type(cause).__name__}: {cause}").splitlines()[0]
    Path(result_file).write_text(json.dumps(outcome))


if __name__ == "__main__":
    main(*sys.argv[1:])
