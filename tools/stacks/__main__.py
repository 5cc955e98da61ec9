"""``python -m tools.stacks NAME [ARGUMENT ...]``: build the stack if need be, and run its Python."""

import os
import sys

from . import NAMES, environment, python

if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
    sys.exit(f"{__doc__}\n\nStacks: {', '.join(NAMES)}")
interpreter = str(python(sys.argv[1]))
os.execve(interpreter, [interpreter, *sys.argv[2:]], environment())
