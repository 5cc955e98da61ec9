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
            sys.stderr.write(f"compatpatch: {sys.executable} has torch but cannot get the patches: {error}\n")
            if _is_true("COMPATPATCH_STRICT") and not _is_true("COMPATPATCH_DISABLE"):
                sys.stderr.flush()
                os._exit(1)  # `site` would swallow an exception


def _is_true(variable: str) -> bool:
    """As in `compatpatch._settings`, which this Python cannot import."""
    return os.environ.get(variable, "").lower().strip("'\" \t\r\n") in ("1", "true", "t", "yes", "y", "on", "all")


_start()
