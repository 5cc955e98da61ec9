"""The public functions."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from ._catalogue import Patterns
from ._default import engine
from ._errors import UsageError
from ._patch import Patch, Status

if TYPE_CHECKING:
    from ._report import Report


def apply(only: Patterns = "*", *, exclude: Patterns = (), strict: bool | None = None) -> list[Status]:
    """Turn on the patches in `only` with those that they require, and turn off those in `exclude`.

    Each applies now if its target has been imported, and otherwise when it is. In strict mode a patch that fails
    raises `PatchError`, here or from that import; by default it warns. Returns the status of every patch.
    """
    current = engine()
    selection = current.selection.turn_on(current.catalogue, only).turn_off(current.catalogue, exclude, "excluded")
    current.select(selection if strict is None else replace(selection, strict=strict))
    current.raise_if_strict()
    return current.statuses()


def revert(only: Patterns = "*") -> list[Status]:
    """Undo the patches in `only` and those that require them. Returns the status of every patch."""
    current = engine()
    current.select(current.selection.turn_off(current.catalogue, only, "reverted"))
    return current.statuses()


@contextmanager
def patched(only: Patterns = "*", *, exclude: Patterns = (), strict: bool | None = None) -> Iterator[list[Status]]:
    """Like `apply` for the length of a ``with`` block, after which the same patches are on as before it."""
    before = engine().selection
    try:
        yield apply(only, exclude=exclude, strict=strict)
    finally:
        engine().select(before)


def status(only: Patterns = "*") -> list[Status]:
    """Return what has become of the patches in `only`. Imports no target and applies nothing."""
    current = engine()
    chosen = current.catalogue.choose(only)
    return [status for status in current.statuses() if status.id in chosen]


def register(*patches: Patch) -> None:
    """Add patches to the catalogue. They are on at once if an earlier `apply`, or ``compatpatch.auto``, covers them."""
    current = engine()
    current.add(patches)
    current.select(current.selection)


def report(*, torch: str | None = None) -> Report:
    """Return this process's report. Given a release, as in ``torch="2.10"``, it says which patches could go there."""
    from ._report import build

    return build(engine(), torch)


def check_ranks_agree(group: Any = None, *, timeout: float | timedelta = 120.0) -> None:
    """Compare fingerprints and failed patches across a process group, by default the world. Every member must call it.

    Raises `RanksDisagree` on every rank if they differ, or if some rank has not come within `timeout` seconds.
    """
    from ._agreement import compare
    from ._fingerprint import to_compare
    from .patches._process_group import store_and_ranks

    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    if not isinstance(seconds, (int, float)) or not 0.001 <= seconds <= 1e6:
        raise UsageError(f"The timeout must be between a millisecond and a million seconds, not {timeout!r}.")
    store, rank, ranks = store_and_ranks(group)
    compare(store, rank, ranks, to_compare(engine()), seconds)
