"""Writes the traceback of each program to a file, or nothing for one that runs."""

import json
import sys
from pathlib import Path

from compatpatch.testing import ChildFailed, run_isolated

from . import PROGRAMS, checks, compiler_limits, eager_limits, fsdp_limits, limits  # noqa: F401


def failure(program):
    try:
        run_isolated([program])
    except ChildFailed as error:
        return str(error)
    return ""


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps({title: failure(program) for title, program in PROGRAMS.items()}))
