"""The report of a program that has imported every target. A child does the importing, since that may crash."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace

from . import _api, _startup
from ._errors import one_line
from ._isolation import ChildFailed, run_isolated
from ._patch import Patch, State
from ._report import Report
from .patches._stacks import BASE


def survey(torch: str | None = None) -> Report:
    def without_imports() -> Report:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the report says the same
            _api.apply(strict=False)
        return _api.report(torch=torch)

    def with_imports() -> Report:
        with quiet():
            problems = import_targets([status.patch for status in _api.status() if status.state is State.WAITING])
        report = _api.report(torch=torch)
        return replace(report, problems=(*report.problems, *problems))

    _startup.all_requested = False  # under `run` or `enable`, strict mode would end the report at the first failure
    _api.status()  # loads the settings, whose warnings are to be seen
    report = without_imports()
    try:
        return run_isolated([with_imports])[0] if hasattr(os, "fork") else with_imports()
    except ChildFailed as error:
        problem = f"Importing {BASE} and its extensions failed: {str(error).splitlines()[0]}"
        return replace(report, problems=(*report.problems, problem))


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


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Drop what Python and native code print, which would otherwise land in the middle of our output."""

    def flush() -> None:
        sys.stdout.flush()
        sys.stderr.flush()

    flush()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with open(os.devnull, "w") as nowhere:
        for descriptor in saved:
            os.dup2(nowhere.fileno(), descriptor)
    try:
        yield
    finally:
        flush()
        for descriptor, copy in saved.items():
            os.dup2(copy, descriptor)
            os.close(copy)
