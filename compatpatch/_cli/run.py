"""`compatpatch run`."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from pathlib import Path

from .._errors import UsageError

_BOOTSTRAP = str(Path(__file__).resolve().parent.parent / "_bootstrap")
_CANNOT_EXECUTE, _NOT_FOUND = 126, 127  # as a shell exits


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "compatpatch run -- COMMAND [ARGUMENT ...]"
    parser.add_argument("command", nargs=argparse.REMAINDER, help="for example: python train.py")


def run(options: argparse.Namespace) -> int:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command or not command[0]:
        raise UsageError("give a command, as in: compatpatch run -- python train.py")
    path = os.environ.get("PYTHONPATH")
    if _BOOTSTRAP not in (path or "").split(os.pathsep)[:1]:
        os.environ["PYTHONPATH"] = _BOOTSTRAP + os.pathsep + path if path else _BOOTSTRAP
    for name in ("SIGPIPE", "SIGXFSZ"):  # Python ignores these, and the command would inherit that
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_DFL)
    try:
        os.execvp(command[0], command)  # becoming the command keeps its process id, signals and exit status
    except OSError as error:
        hint = f" Did you mean: compatpatch run -- python {command[0]}" if command[0].endswith(".py") else ""
        print(f"compatpatch run: cannot run {command[0]!r}: {error.strerror}.{hint}", file=sys.stderr)
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_EXECUTE
