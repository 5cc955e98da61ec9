"""Finds the patches: the modules of ``compatpatch.patches``, and other packages' entry points."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Iterator
from typing import Any

from ._patch import Patch

ENTRY_POINT_GROUP = "compatpatch.patches"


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


def plugins() -> list[tuple[str, Callable[[], Any]]]:
    """Return the name and the loader of each entry point."""
    from importlib import metadata

    found: Any = metadata.entry_points()
    points = found.select(group=ENTRY_POINT_GROUP) if hasattr(found, "select") else found.get(ENTRY_POINT_GROUP, ())
    unique = {(point.name, point.value): point for point in points}
    return [(point.name, point.load) for _, point in sorted(unique.items())]
