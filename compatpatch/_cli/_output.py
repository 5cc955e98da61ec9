"""What the commands print with."""

from __future__ import annotations

import io
import json
import sys

from rich.console import Console


def console(*, stderr: bool = False) -> Console:
    """A console on which text stays text: no markup, emoji codes or highlighting."""
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    return Console(file=stream, markup=False, emoji=False, highlight=False)


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2))
