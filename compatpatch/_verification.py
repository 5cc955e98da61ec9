"""Runs a patch's check without and with the patch, each time in a fork of this unpatched process."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from . import _api
from ._default import engine
from ._errors import PatchError, Unavailable, first_line
from ._isolation import ChildCrashed, ChildFailed, ChildHung, run_isolated
from ._patch import Patch, State
from ._quiet import quiet
from ._report import Report, Row
from ._targets import apply_and_import, import_targets, missing_option
from .patches._stacks import BASE, USED_BY_CHECKS

BROKEN = ("still-broken", "hung", "crashed")
_ENDINGS: dict[type, str] = {ChildHung: "hung", ChildCrashed: "crashed"}


@dataclass(frozen=True)
class Verdict:
    id: str
    result: str
    """``fixed``, ``not-needed``, ``skipped`` or one of `BROKEN`."""
    without_patch: str | None
    with_patch: str | None
    """The check's error in one line, or None if it passed."""


def stack_problems(report: Report) -> tuple[str, ...]:
    """What fails the stack whatever the checks say. Only a plug-in's patches can be active without BASE."""
    if BASE in report.versions or any(row.state is State.ACTIVE for row in report.patches):
        return report.problems
    return (f"{BASE} is not installed in {sys.prefix}.", *report.problems)


def to_verify(report: Report, chosen: Collection[str] | None) -> list[Row]:
    """A patch that was asked for gets an answer even if it is not active."""
    if chosen is not None:
        return [row for row in report.patches if row.id in chosen]
    return [row for row in report.patches if row.state in (State.ACTIVE, State.FAILED)]


def prepare(rows: Iterable[Row]) -> None:
    """Import, unpatched and once, what each fork would otherwise import for itself."""
    _api.revert()
    patches = [engine().catalogue[row.id] for row in rows if row.state is State.ACTIVE]
    with quiet():
        import_targets(patches, also=USED_BY_CHECKS if patches else ())


def verify(row: Row, seconds: float) -> Verdict:
    if row.state is State.FAILED:
        return Verdict(row.id, "still-broken", None, f"the patch failed: {row.reason}")
    if row.state is State.NOT_NEEDED:
        return Verdict(row.id, "not-needed", None, None)
    if row.state is not State.ACTIVE:
        return Verdict(row.id, "skipped", None, row.reason)
    patch = engine().catalogue[row.id]
    after = attempt(functools.partial(check_with, patch), seconds)
    if isinstance(after, Unavailable):
        return Verdict(patch.id, "skipped", None, str(after))
    before = attempt(functools.partial(check_without, patch), seconds)
    passed = "fixed" if before else "not-needed"
    result = _ENDINGS.get(type(after), "still-broken") if after else passed
    return Verdict(patch.id, result, first_line(before) if before else None, first_line(after) if after else None)


def check_without(patch: Patch) -> None:
    apply_and_import(patch.requires)
    patch.check()


def check_with(patch: Patch) -> None:
    apply_and_import([patch.id])
    (status,) = _api.status(patch.id)
    if status.state is not State.ACTIVE:
        raise PatchError(f"the patch is {status.state}: {status.reason}")
    try:
        patch.check()
    except ModuleNotFoundError as error:
        if missing := missing_option(error, patch.package):
            raise Unavailable(f"the check uses a part of {patch.package} that needs the {missing} package") from error
        raise


def attempt(function: Callable[[], object], seconds: float) -> Exception | None:
    """Run the function in a fork, and return its error if it has one."""

    def run() -> None:
        with quiet():
            function()

    try:
        run_isolated([run], seconds)
    except (ChildFailed, Unavailable) as error:
        return error
    return None
