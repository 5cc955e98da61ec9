"""Puts off loading the engine until a package that it patches has been imported."""

import sys

from ._watcher import ImportWatcher
from .patches._stacks import patched_packages

all_requested = False


def _on_import() -> None:
    from ._default import engine

    engine().settle()


watcher = ImportWatcher(_on_import)


def request_all() -> None:
    global all_requested
    packages = patched_packages()
    watcher.watch(packages)
    if f"{__package__}._default" in sys.modules or any(package in sys.modules for package in packages):
        from ._api import apply

        apply()
    else:
        all_requested = True
