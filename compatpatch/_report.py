"""The report: the stack, and what became of each patch on it."""

from __future__ import annotations

import json
import platform
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from . import __version__, _installed, _report_text
from ._engine import Engine
from ._fingerprint import digest, facts
from ._patch import State
from ._upgrade import Upgrade, plan_upgrade
from ._versions import parse_version, release_numbers
from .patches._stacks import BASE, OFFICIAL_BUILDS, TESTED, VENDORS

SCHEMA_VERSION = 1


@dataclass(frozen=True)
class Row:
    id: str
    state: State
    reason: str
    summary: str
    too_late: str | None
    at_risk: str | None
    stand_in: bool


@dataclass(frozen=True)
class Report:
    """Print it, or take `as_dict()` for what ``compatpatch report --json`` prints."""

    compatpatch: str
    python: str
    versions: Mapping[str, str | None]
    """The installed packages that patches concern. None is a version that could not be found."""
    tested: bool
    tested_reason: str
    problems: tuple[str, ...]
    notes: tuple[str, ...]
    fingerprint: str
    patches: tuple[Row, ...]
    upgrade: Upgrade | None

    def as_dict(self) -> dict[str, Any]:
        return json.loads(json.dumps({"schema_version": SCHEMA_VERSION, **asdict(self)}))

    def text(self, *, everything: bool = False) -> str:
        return "\n".join(text for _, text in _report_text.lines(self, everything=everything))

    def __str__(self) -> str:
        return self.text()


def build(engine: Engine, torch: str | None) -> Report:
    statuses = engine.statuses()
    known = facts(engine)
    versions = {package: _installed.version_of(package) for package in known["versions"]}
    tested, tested_reason = _is_tested(versions)
    return Report(
        compatpatch=__version__,
        python=platform.python_version(),
        versions=versions,
        tested=tested,
        tested_reason=tested_reason,
        problems=tuple(_vendor_mismatches(versions)),
        notes=tuple(_stale_metadata(versions)),
        fingerprint=digest(known),
        patches=tuple(
            Row(s.id, s.state, s.reason, s.patch.summary, s.too_late, s.patch.at_risk, s.patch.stand_in)
            for s in sorted(statuses, key=lambda status: status.id)
        ),
        upgrade=plan_upgrade(engine, statuses, torch) if torch is not None else None,
    )


def _is_tested(versions: Mapping[str, str | None]) -> tuple[bool, str]:
    if BASE not in versions:
        return False, f"{BASE} is not installed"
    stack = {package: versions[package] for package in (BASE, *VENDORS) if package in versions}
    for package, text in stack.items():
        version = parse_version(text)
        if text is None or version is None:
            return False, f"the version of {package} is unknown"
        if version.is_prerelease:
            return False, f"{package} {text} is a pre-release"
        if package == BASE and not re.fullmatch(OFFICIAL_BUILDS, text.partition("+")[2]):
            return False, f"{package} {text} is a vendor's own build"
    parsed = {package: parse_version(text) for package, text in stack.items()}
    if any(parsed == {p: parse_version(v) for p, v in tested.items()} for tested in TESTED.values()):
        return True, "these versions are tested, on CPU"
    newest = max(release_numbers(tested[BASE]) for tested in TESTED.values())
    release = release_numbers(stack[BASE])
    if release > newest:
        return False, f"{BASE} {stack[BASE]} is newer than any tested, so probes decide"
    alike = [t for t in TESTED.values() if t.keys() == stack.keys() and release_numbers(t[BASE]) == release]
    nearest = " with ".join(f"{package} {version}" for package, version in alike[-1].items()) if alike else None
    return False, f"the nearest tested stack is {nearest}" if nearest else "no tested stack has these releases"


def _vendor_mismatches(versions: Mapping[str, str | None]) -> list[str]:
    base, problems = release_numbers(versions.get(BASE)), []
    for vendor in VENDORS:
        own = release_numbers(versions.get(vendor))
        if not base or not own or base == own:
            continue
        name, wanted, built_for = vendor.replace("_", "-"), "{}.{}".format(*base), "{}.{}".format(*own)
        advice = f"Install '{BASE}=={built_for}.*'"
        if base <= max(release_numbers(stack[vendor]) for stack in TESTED.values() if vendor in stack):
            advice = f"Install '{name}=={wanted}.*', or '{BASE}=={built_for}.*'"
        problems.append(f"{vendor} {versions[vendor]} is built for {BASE} {built_for}, not {versions[BASE]}. {advice}.")
    return problems


def _stale_metadata(versions: Mapping[str, str | None]) -> list[str]:
    return [
        f"{package} calls itself {version}, which counts, but its metadata says {listed}."
        for package, version in versions.items()
        if (listed := _installed.version_in_metadata(package)) and parse_version(listed) != parse_version(version)
    ]
