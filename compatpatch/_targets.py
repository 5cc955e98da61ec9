"""Imports the patches' targets, as a program that uses all of them would."""

from __future__ import annotations

import importlib
from collections.abc import Iterable

from . import _api
from ._errors import one_line
from ._patch import Patch, State
from .patches._stacks import BASE


def apply_and_import(patterns: Iterable[str]) -> list[str]:
    """Apply the patches and what they require, importing their targets. Returns what `import_targets` does."""
    _api.apply(patterns, strict=False)
    return import_targets([status.patch for status in _api.status() if status.state is State.WAITING])


def import_targets(patches: Iterable[Patch], also: Iterable[str] = ()) -> list[str]:
    """Import the patches' targets, and return a sentence for each package that cannot be imported."""
    broken: dict[str, str] = {}
    for module in dict.fromkeys([*(name for p in patches for name in (p.package, p.targets[0])), *also]):
        if BASE in broken or module.partition(".")[0] in broken:
            continue  # a second attempt would fail on what the first left behind
        try:
            importlib.import_module(module)
        except (Exception, SystemExit) as error:
            if "." not in module or not (isinstance(error, ModuleNotFoundError) and module.startswith(str(error.name))):
                broken[module] = f"`import {module}` fails: {one_line(error)}"
    return list(broken.values())
