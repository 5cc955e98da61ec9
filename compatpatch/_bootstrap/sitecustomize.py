"""`compatpatch run` puts this folder first on PYTHONPATH, so that every Python below it starts here.

That may be the Python of another environment, without compatpatch.
"""

import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")  # the one that this file hides
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)
        _turn_on()


def _turn_on() -> None:
    try:
        __import__("compatpatch.auto")
    except ImportError as error:
        if any(os.path.isdir(os.path.join(entry, "torch")) for entry in sys.path):
            sys.stderr.write(f"compatpatch: {sys.executable} runs without patches: {error}\n")


_start()
