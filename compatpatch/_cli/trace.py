"""`compatpatch trace`."""

from __future__ import annotations

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from .._engine.errors import UsageError
from .._install.launch import prepare, refusal
from .._trace import FOLDER, text
from .._trace.journal import read_all
from .._trace.launch import end_like, run_job
from .._trace.summary import summarize
from . import abandon
from ._output import console
from .run import command_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "compatpatch trace [--json FILE] -- COMMAND [ARGUMENT ...]"
    parser.add_argument("--json", metavar="FILE", help="also write the whole report there")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="for example: torchrun --nproc-per-node=2 train.py")


def run(options: argparse.Namespace) -> int:
    command = command_of(options, "trace")
    if options.json is not None:
        try:
            open(options.json, "a").close()  # now, and not after a day's training
        except OSError as error:
            raise UsageError(f"cannot write {options.json!r}: {error.strerror}") from None
    variables = prepare(command, "trace")
    with tempfile.TemporaryDirectory(prefix="compatpatch-trace-") as folder:
        environment = {**os.environ, **variables, FOLDER: os.path.abspath(folder)}
        try:
            status = run_job(command, environment)
        except OSError as error:
            return refusal(command, error, "trace")
        _deliver(summarize(read_all(folder), status), options.json)
    return end_like(status)


def _deliver(report: dict[str, object], file: str | None) -> None:
    """An output that cannot be written changes neither the other nor the job's status."""
    try:
        if file is not None:
            Path(file).write_text(json.dumps(report, indent=2) + "\n")
    except OSError as error:
        _warn(f"cannot write {file!r}: {error.strerror}")
    try:
        print("\n".join(text.lines(report)), file=console().file, flush=True)
    except OSError as error:
        abandon(sys.stdout)
        _warn(f"cannot print the report: {error.strerror}")


def _warn(text: str) -> None:
    try:
        print(f"compatpatch trace: {text}", file=sys.stderr, flush=True)
    except OSError:
        abandon(sys.stderr)
