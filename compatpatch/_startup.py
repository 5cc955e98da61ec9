"""Puts off loading the engine until a package that it patches has been imported."""

import os
import sys
from importlib import import_module

from ._watcher import ImportWatcher
from .patches._stacks import patched_packages

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

all_requested = False


def _on_import() -> None:
    _without_breaking_the_import(lambda: import_module("._default", __package__).engine().after_import())


def _without_breaking_the_import(step: "Callable[[], object]") -> None:
    """A patch that fails is the engine's to report. This is for the engine itself, as when a dependency is broken."""
    try:
        step()
    except Exception as error:
        from ._errors import PatchError, one_line
        from ._log import warn
        from ._settings import Settings

        if isinstance(error, PatchError) or Settings.read(os.environ).strict:
            raise
        watcher.stop()
        warn(f"No further patch will be applied, and results that patches correct may be wrong: {one_line(error)}")


watcher = ImportWatcher(_on_import)


def request_all() -> None:
    global all_requested
    if os.environ.get("COMPATPATCH_DISABLE"):
        from ._settings import Settings

        if Settings.read(os.environ).all_disabled:
            return
    packages = patched_packages()
    watcher.watch(packages)
    if f"{__package__}._default" in sys.modules or any(package in sys.modules for package in packages):
        _without_breaking_the_import(lambda: import_module("._api", __package__).apply())
    else:
        all_requested = True
