"""Follows a program's imports into the installed packages, without running it."""

from __future__ import annotations

import ast
import functools
import os
import re
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Union

from ..patches._census import PACKAGES
from .files import installed_paths
from .source import Unreadable, parse, read

_IMPORTS = {package: re.compile(rf"(?:import (?:[\w. ]+, *)*|from ){package}\b") for package in PACKAGES}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")

_Import = Union[ast.Import, ast.ImportFrom]


class Start(NamedTuple):
    files: set[str]
    """The real paths of the programs, and of what they import whatever happens."""
    libraries: list[str]
    """The packages among those that import torch. Any of their files may be imported later."""
    packages: set[str]
    """The recorded packages that the start imports, or that the programs' own files may import."""


def follow_imports(programs: Iterable[str]) -> Start:
    start = Start(set(), [], set())
    waiting = [(Path(program).resolve(), _top(Path(program).resolve()).parent) for program in programs]
    while waiting:
        file, home = waiting.pop()
        if str(file) in start.files:
            continue
        start.files.add(str(file))
        statements, packages = _imports_in(file)
        top = _top(file)
        start.packages.update(packages if top.parent == home else packages.intersection(_packages_of(statements)))
        if packages and str(top) not in start.libraries:
            start.libraries.append(str(top))
        above = [folder / "__init__.py" for folder in file.parents if folder.is_relative_to(top)]
        waiting += [
            (each.resolve(), home) for each in (*above, *_imported_by(file, statements, home)) if each.is_file()
        ]
    return start


@functools.cache
def _imports_in(file: Path) -> tuple[list[_Import], set[str]]:
    """The unconditional import statements, and the recorded packages that are imported anywhere."""
    try:
        text = read(str(file)).text
        statements = [each for each in parse(text).body if isinstance(each, (ast.Import, ast.ImportFrom))]
    except Unreadable:
        return [], set()  # the scan names it, if it is one of those to scan
    return statements, {package for package, pattern in _IMPORTS.items() if package in text and pattern.search(text)}


def _packages_of(statements: Iterable[_Import]) -> Iterator[str]:
    for each in statements:
        modules = [alias.name for alias in each.names] if isinstance(each, ast.Import) else [each.module or ""]
        yield from (module.partition(".")[0] for module in modules)


def _top(file: Path) -> Path:
    """The outermost package that holds the file, or else the file."""
    parts = file.parts
    for index in reversed(range(len(parts) - 1)):  # an installed package may have folders without an `__init__.py`
        if parts[index] in ("site-packages", "dist-packages"):
            return Path(*parts[: index + 2])
    packages = [folder for folder in file.parents if (folder / "__init__.py").is_file()]
    return packages[-1] if packages else file


def _imported_by(file: Path, statements: Iterable[_Import], home: Path) -> Iterator[Path]:
    """The files that the statements may mean. Not all of them exist."""
    for statement in statements:
        if isinstance(statement, ast.Import):
            paths = [path for alias in statement.names for path in _locate(alias.name, home)]
        else:
            module = statement.module or ""
            if statement.level:
                paths = [
                    folder.joinpath(*module.split(".")) for folder in list(file.parents)[statement.level - 1 :][:1]
                ]
            else:
                paths = _locate(module, home)
            paths += [path / alias.name for path in paths for alias in statement.names]
        for path in paths:
            yield from (path / "__init__.py", Path(f"{path}.py"))


def _locate(module: str, home: Path) -> list[Path]:
    """Where a module would be, without its suffix. What lies beside the program comes first, as when it is run."""
    top, *below = module.split(".")
    if top in PACKAGES:
        return []
    is_local = (home / top / "__init__.py").is_file() or (home / f"{top}.py").is_file()
    roots = [] if is_local else [root.removesuffix(".py") for root in installed_paths(top)]
    return [Path(root, *below) for root in roots or [str(home / top)] if not _is_standard(root)]


def _is_standard(path: str) -> bool:
    return os.path.dirname(path) == _STANDARD_LIBRARY
