"""The report: the stack, and what became of each patch on it."""

from __future__ import annotations

import json
import platform
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from . import __version__, _diagnosis, _installed, _report_text
from ._engine import Engine
from ._fingerprint import digest, facts
from ._patch import State
from ._upgrade import Upgrade, plan_upgrade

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
    tested, tested_reason = _diagnosis.is_tested(versions)
    return Report(
        compatpatch=__version__,
        python=platform.python_version(),
        versions=versions,
        tested=tested,
        tested_reason=tested_reason,
        problems=tuple(_diagnosis.vendor_mismatches(versions)),
        notes=tuple(_diagnosis.stale_metadata(versions)),
        fingerprint=digest(known),
        patches=tuple(
            Row(s.id, s.state, s.reason, s.patch.summary, s.too_late, s.patch.at_risk, s.patch.stand_in)
            for s in sorted(statuses, key=lambda status: status.id)
        ),
        upgrade=plan_upgrade(engine, statuses, torch) if torch is not None else None,
    )
