"""Finds the patches: the modules of ``compatpatch.patches``, and other packages' entry points."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from ._errors import PatchError, UsageError, one_line
from ._patch import Patch

ENTRY_POINT_GROUP = "compatpatch.patches"
NO_TARGET = "sys"
"""The target of a patch that need wait for nothing."""


def builtin_patches(package: str = f"{__package__}.patches") -> Iterator[Patch]:
    """Import every module below the package. Names that start with an underscore are helpers and may import torch."""
    folder = importlib.import_module(package).__path__[0]
    for entry in sorted(os.listdir(folder)):
        name, extension = os.path.splitext(entry)
        if name.startswith("_") or not name.isidentifier():
            continue
        if extension == ".py":
            yield from declared_in(importlib.import_module(f"{package}.{name}"))
        elif os.path.isfile(os.path.join(folder, entry, "__init__.py")):
            yield from builtin_patches(f"{package}.{name}")


def declared_in(module: object) -> list[Patch]:
    return [module.PATCH] if hasattr(module, "PATCH") else list(getattr(module, "PATCHES", ()))


def add_plugins(add: Callable[[list[Patch]], None]) -> None:
    """Add each entry point's patches. One that cannot be added leaves a patch that fails, and so shows in reports."""
    pending = _entry_points()
    while pending:  # again while any got in, as one may require the patches of a later one
        errors: dict[Any, BaseException] = {}
        for point in pending:
            try:
                add(_load(point))
            except (Exception, SystemExit) as error:
                errors[point] = error
        if len(errors) == len(pending):
            add(_failures(errors))
            break
        pending = list(errors)


def _entry_points() -> list[Any]:
    from importlib import metadata

    points = {}
    for distribution in metadata.distributions():
        with contextlib.suppress(Exception):  # another package's damaged metadata is not our failure
            if ENTRY_POINT_GROUP in (distribution.read_text("entry_points.txt") or ""):  # far quicker than parsing
                points.update({(p.name, p.value): p for p in distribution.entry_points if p.group == ENTRY_POINT_GROUP})
    return [points[key] for key in sorted(points)]


def _load(point: Any) -> list[Patch]:
    loaded = point.load()
    patches = list(loaded) if isinstance(loaded, (list, tuple)) else declared_in(loaded)
    if not patches and not isinstance(loaded, Patch):
        raise UsageError(f"{point.value} is no Patch or list of them, and has neither PATCH nor PATCHES.")
    return patches or [loaded]


def _failures(errors: dict[Any, BaseException]) -> list[Patch]:
    def failure(patch_id: str, point: Any, error: BaseException) -> Patch:
        def fail(*_: object) -> None:
            raise PatchError(f"the plug-in {point.value} cannot be loaded: {one_line(error)}") from error

        summary, symptom = f"The patches of {point.value}.", "The plug-in's patches are missing."
        return Patch(id=patch_id, summary=summary, symptom=symptom, target=NO_TARGET, apply=fail, check=fail)

    ids = {"-".join(re.findall(r"[a-z0-9_]+", point.name.lower())) or "unnamed": point for point in errors}
    return [failure(f"plugin.{name}", point, errors[point]) for name, point in ids.items()]
