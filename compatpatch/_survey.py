"""The report of a program that has imported every target. A child does the importing, since that may crash."""

from __future__ import annotations

import contextlib
import sys
import warnings
from dataclasses import replace

from . import _api, _default, _startup
from ._engine import Engine
from ._errors import first_line
from ._isolation import ChildFailed
from ._quiet import in_quiet_child
from ._report import Report
from ._targets import apply_and_import
from .patches._stacks import BASE


def idle_engine() -> Engine:
    """The engine, loaded with no patch on. Under `run` or `enable`, strict mode would end a command at a failure."""
    _startup.all_requested = False
    with contextlib.redirect_stdout(sys.stderr):  # a plug-in may print
        return _default.engine()


def survey(torch: str | None = None) -> Report:
    def with_imports() -> Report:
        failed = apply_and_import(["*"])
        report = _api.report(torch=torch)
        problems = (*report.problems, *(each.sentence for each in failed if not each.is_harmless))
        notes = (*report.notes, *(each.sentence for each in failed if each.is_harmless))
        return replace(report, problems=problems, notes=notes)

    idle_engine()  # here, so that the warnings about settings are seen
    try:
        return in_quiet_child(with_imports)
    except ChildFailed as error:
        problem = f"Importing {BASE} and its extensions failed: {first_line(error)}"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the report says the same
        _api.apply(strict=False)
    report = _api.report(torch=torch)
    return replace(report, problems=(*report.problems, problem))
