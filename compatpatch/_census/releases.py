"""Which recorded releases `scan` and `explain` answer for, and what to call them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from .._engine import installed
from .._engine.errors import UsageError
from .._engine.versions import release_numbers, release_of
from ..patches._census import PACKAGES
from ..patches._stacks import BASE
from .index import census, release_key, span


def chosen_releases(asked: Mapping[str, str | None]) -> tuple[dict[str, str], list[str]]:
    """A recorded release of each package, and a note on each that is neither asked for nor the installed one."""
    given = {name: _parse(name, text) for name in PACKAGES if (text := asked.get(name)) is not None}
    chosen: dict[str, str] = {}
    notes = []
    for package in PACKAGES:
        recorded = list(census(package))
        found = None if given else installed_release(package)
        # A vendor's package is built for the release of BASE with the same number.
        wanted = given.get(package) or found or next(iter(given.values()), None) or chosen.get(BASE) or recorded[-1]
        chosen[package] = wanted if wanted in recorded else recorded[-(release_key(wanted) > release_key(recorded[0]))]
        if found and found not in recorded:
            notes.append(f"{package} {found} is installed but not recorded, so this is for {chosen[package]}.")
        elif package == BASE and not (found or given):
            notes.append(f"{BASE} is not installed, so this is for the newest release. Choose another with --torch.")
    return chosen, notes


def installed_release(package: str) -> str | None:
    numbers = release_numbers(installed.version_of(package)) if installed.is_installed(package) else ()
    return ".".join(map(str, numbers)) or None


def _parse(package: str, text: str) -> str:
    release, recorded = release_of(text), list(census(package))
    if release is None or release not in recorded:
        raise UsageError(f"Expected a release of {package} from {recorded[0]} to {recorded[-1]}, got {text!r}.")
    return release


def nearest_to(release: str, releases: Iterable[str]) -> str:
    return min(releases, key=lambda each: abs(release_key(each)[1] - release_key(release)[1]))


def in_words(package: str, releases: Sequence[str]) -> str:
    runs = span(releases, list(census(package)), to=" to ", onwards="", gap=", ")
    return f"{package} {runs}" if releases else f"no recorded release of {package}"
