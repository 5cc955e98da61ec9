"""The outcome of a scan for the chosen releases."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

from .._census.drift import COVERED, PRESENT, Verdict
from .._census.index import census
from ..patches._stacks import BASE
from .files import Skipped
from .findings import Finding, Scanned
from .guards import ABSENT

SCHEMA_VERSION = 1
BLOCKED, AT_RISK, CLEAR = "blocked", "at-risk", "clear"
_MODES = {"unpatched": False, "patched": True}


@dataclass(frozen=True)
class Summary:
    releases: Mapping[str, str]
    files: int
    findings: Sequence[Finding]
    skipped: Sequence[Skipped]
    unrecorded: Sequence[str] = ()
    started: Set[str] | None = None
    """The real paths of the files that the programs import at their start, if their imports were followed."""

    def without(self, packages: Set[str]) -> Summary:
        """A library's code for a vendor's package is not reached where that package is absent."""
        findings = [each._replace(guard=ABSENT) if each.drift.package in packages else each for each in self.findings]
        return replace(self, findings=findings)

    def verdict(self, finding: Finding) -> Verdict:
        return finding.drift.verdicts[self.releases[finding.drift.package]]

    def uncovered(self, *, patched: bool = True) -> list[Finding]:
        return [each for each in self.findings if _fails(each, self.releases[each.drift.package], patched)]

    def blocks(self, finding: Finding, *, patched: bool = True) -> bool:
        """Whether the use stops an import where it fails. The others fail only if they are reached."""
        return finding.at_import and not (patched and finding.stand_in) and self.is_started(finding)

    def is_started(self, finding: Finding) -> bool:
        return self.started is None or os.path.realpath(finding.file) in self.started

    def outcome(self, *, patched: bool = True) -> str:
        uncovered = self.uncovered(patched=patched)
        return (
            BLOCKED
            if any(self.blocks(each, patched=patched) for each in uncovered)
            else AT_RISK
            if uncovered
            else CLEAR
        )

    def packages(self) -> list[str]:
        return sorted({BASE, *(each.drift.package for each in self.findings if each.guard != ABSENT)})

    def runs_on(self, package: str, *, patched: bool) -> list[str]:
        return _releases_for(self.findings, package, patched)

    def imports_on(self, package: str, *, patched: bool) -> list[str]:
        return _releases_for((each for each in self.findings if self.blocks(each, patched=patched)), package, patched)

    def as_dict(self) -> dict[str, Any]:
        return {
            "schema_version": SCHEMA_VERSION,
            "releases": {package: self.releases[package] for package in self.packages()},
            "files": self.files,
            "verdict": {mode: self.outcome(patched=patched) for mode, patched in _MODES.items()},
            "uncovered": len(self.uncovered()),
            **{
                key: {
                    package: {mode: releases(package, patched=patched) for mode, patched in _MODES.items()}
                    for package in self.packages()
                }
                for key, releases in (("runs_on", self.runs_on), ("imports_on", self.imports_on))
            },
            "uses": [
                {
                    "file": finding.file,
                    "cell": finding.cell,
                    "line": finding.line,
                    "name": finding.drift.name,
                    **self.verdict(finding)._asdict(),
                    "guard": finding.guard,
                    "native_on": finding.drift.releases(PRESENT),
                    "replacement": finding.replacement,
                    "rewritten": finding.rewritten,
                    "at_import": self.blocks(finding, patched=False),
                    "stand_in": finding.stand_in,
                }
                for finding in self.findings
            ],
            "skipped": [skipped._asdict() for skipped in self.skipped],
            "unrecorded": list(self.unrecorded),
        }


def summarise(
    releases: Mapping[str, str], results: Iterable[Scanned], skipped: Sequence[Skipped], started: Set[str] | None
) -> Summary:
    scanned = list(results)
    return Summary(
        releases,
        files=sum(each.was_read for each in scanned),
        findings=[finding for each in scanned for finding in each.findings],
        skipped=[*skipped, *(reason for each in scanned for reason in each.skipped)],
        unrecorded=sorted({name for each in scanned for name in each.unrecorded}),
        started=started,
    )


def _fails(finding: Finding, release: str, patched: bool) -> bool:
    status = finding.drift.verdicts[release].status
    return not finding.guard and status != PRESENT and not (patched and status == COVERED)


def _releases_for(findings: Iterable[Finding], package: str, patched: bool) -> list[str]:
    own = [finding for finding in findings if finding.drift.package == package]
    return [release for release in census(package) if not any(_fails(each, release, patched) for each in own)]
