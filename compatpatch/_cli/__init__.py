"""The command line. Each command is a module with `add_arguments(parser)` and `run(options)`."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn, TextIO

from .. import __version__
from .._engine.errors import CompatpatchError, did_you_mean

COMMANDS = {
    "report": "show what is patched on this stack, and why",
    "verify": "run each active patch's check, without and with the patch",
    "scan": "find uses of names that some torch release lacks",
    "explain": "explain a patch, a name, an operator or an error",
    "run": "run a command with the patches on in every Python process below it",
    "trace": "run a command likewise, and report what plain torch would have got wrong in it",
    "enable": "turn the patches on for every Python process of this environment",
    "disable": "undo `enable`",
}
_INTERRUPTED, _BROKEN_PIPE = 130, 141  # as a shell reports these signals


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\n")


def abandon(stream: TextIO) -> None:
    """For one that cannot be written. Its flush at exit would fail again, and change the exit status."""
    with contextlib.suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    parser = _Parser(prog="compatpatch", description="A polyfill for PyTorch's distributed stack.")
    parser.add_argument("--version", action="version", version=f"compatpatch {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND")
    parsers = {name: commands.add_parser(name, help=text, description=text) for name, text in COMMANDS.items()}
    name = arguments[0] if arguments else ""
    if name not in COMMANDS:
        if name and not name.startswith("-"):
            parser.error(f"unknown command {name!r}.{did_you_mean(name, COMMANDS)}")
        parser.parse_args(arguments)
        parser.print_help()
        return 0

    # A closed stream is None. The file takes its descriptor, which a command that we start does not inherit.
    sys.stdout, sys.stderr = (stream or open(os.devnull, "w") for stream in (sys.stdout, sys.stderr))  # noqa: SIM115
    command = importlib.import_module(f"{__name__}.{name}")
    command.add_arguments(parsers[name])
    try:
        code = command.run(parsers[name].parse_args(arguments[1:]))
        sys.stdout.flush()
        return code
    except CompatpatchError as error:
        parsers[name].error(str(error))
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:  # such as a full disk
        abandon(sys.stdout)
        if isinstance(error, BrokenPipeError):
            return _BROKEN_PIPE
        parsers[name].error(str(error) if error.filename else f"cannot write the output: {error.strerror or error}")
