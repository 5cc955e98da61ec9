"""The outcome of a scan as text: the verdict, what fails, the releases that would do, and what was not checked."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from .._census.drift import COVERED, MISSING, PRESENT
from .._census.releases import in_words
from .._engine.printable import printable
from . import guards
from .findings import Finding
from .summary import AT_RISK, BLOCKED, CLEAR, Summary

Line = tuple[str, str]
"""A style and a text."""

_MOST_LINES = 12
_STYLES = {PRESENT: "dim", COVERED: "green", MISSING: "red", BLOCKED: "red", AT_RISK: "yellow", CLEAR: "green"}
_GUARDS = {
    guards.TRY: "guarded by try",
    guards.CHECK: "guarded by a version check",
    guards.TYPING: "only for typing",
    guards.ABSENT: "its package is not installed",
}


def lines(summary: Summary, *, with_all: bool) -> Iterator[Line]:
    blockers = [each for each in summary.uncovered() if summary.blocks(each)]
    others = [each for each in summary.uncovered() if not summary.blocks(each)]
    near, far = ([each for each in others if summary.is_started(each) is wanted] for wanted in (True, False))
    sections = [
        _verdict(summary),
        _by_name("Fails on import:", summary, blockers, with_all),
        _by_name("Fails if reached:", summary, near, with_all),
        _by_name("Fails if reached, in files that the start does not import:", summary, far, with_all),
        _releases(summary) if summary.files else [],
        _not_checked(summary, with_all),
        _every_use(summary) if with_all else _tally(summary),
    ]
    for index, section in enumerate(filter(None, map(list, sections))):
        yield from [("", "")] * bool(index)
        yield from ((style, printable(text)) for style, text in section)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _verdict(summary: Summary) -> Iterator[Line]:
    if not summary.files:
        yield "bold", "No file could be read."
        return
    on = " and ".join(f"{package} {summary.releases[package]}" for package in summary.packages())
    yield f"bold {_STYLES[summary.outcome()]}", f"On {on} with compatpatch, {_outcome(summary, patched=True)}."
    yield "", f"Without it, {_outcome(summary, patched=False)}."


def _outcome(summary: Summary, *, patched: bool) -> str:
    uncovered = summary.uncovered(patched=patched)
    blockers = [each for each in uncovered if summary.blocks(each, patched=patched)]
    names = _count(len({each.drift.name for each in blockers or uncovered}), "name")
    if not uncovered:
        return f"nothing is missing in {_count(summary.files, 'file')}"
    if not blockers:
        start = "an import" if summary.started is None else "the start"
        return f"nothing stops {start}, but {names} would fail if reached"
    if summary.started is not None:
        return f"it does not start, for want of {names}"
    files = len({each.file for each in blockers})
    which = f"{files} of {summary.files} files" if summary.files > 1 else "the file"
    return f"{which} cannot be imported, for want of {names}"


def _by_name(title: str, summary: Summary, findings: Sequence[Finding], with_all: bool) -> list[Line]:
    """A line for each name, at its first use. The most used come first."""
    first = {finding.drift.name: finding for finding in reversed(findings)}
    found = [
        ("", f"  {_describe(summary, first[name], uses - 1)}")
        for name, uses in Counter(finding.drift.name for finding in findings).most_common()
    ]
    return [("bold", title), *_shortened(found, with_all)] if found else []


def _shortened(found: list[Line], with_all: bool) -> list[Line]:
    if with_all or len(found) <= _MOST_LINES + 1:
        return found
    return [*found[:_MOST_LINES], ("dim", f"  and {len(found) - _MOST_LINES} more")]


def _describe(summary: Summary, finding: Finding, more: int = 0) -> str:
    drift, verdict = finding.drift, summary.verdict(finding)
    facts = [f"patch {', '.join(verdict.patches)}"] if verdict.patches else []
    facts += [f"in {in_words(drift.package, drift.releases(PRESENT))}"]
    facts += ["a stand-in lets it be imported"] if finding.stand_in and verdict.status == MISSING else []
    facts += filter(None, [verdict.note, _GUARDS.get(finding.guard or ""), _count(more, "more use") if more else None])
    place = f"{finding.file}{f':cell {finding.cell}' if finding.cell else ''}:{finding.line}"
    return f"{place}: {verdict.status}: {drift.name} ({'; '.join(facts)})"


def _releases(summary: Summary) -> Iterator[Line]:
    for package in summary.packages():
        for when, patched in (("Without patches", False), ("With compatpatch", True)):
            runs, imports = summary.runs_on(package, patched=patched), summary.imports_on(package, patched=patched)
            verb = "be imported" if summary.started is None else "start"
            more = f", and {verb} on {in_words(package, imports)}" if imports != runs else ""
            yield "", f"{when}, {'all of ' * bool(more)}it can run on {in_words(package, runs)}{more}."


def _not_checked(summary: Summary, with_all: bool) -> Iterator[Line]:
    yield "bold", "Not checked:"
    yield from _shortened([("yellow", f"  {file}: skipped: {reason}") for file, reason in summary.skipped], with_all)
    missing = [each for each in summary.findings if summary.verdict(each).status == MISSING]
    for package in sorted({each.drift.package for each in summary.findings if each.guard == guards.ABSENT}):
        yield (
            "",
            f"  the libraries' uses of {package}, which is not installed; --{package.replace('_', '-')} counts them",
        )
    if guarded := sum(each.guard not in (None, guards.ABSENT) for each in missing):
        yield "", f"  whether the guards of {_count(guarded, 'missing use')} hold on this release"
    if names := summary.unrecorded:
        shown = names if with_all else names[:2]
        yield (
            "",
            f"  {_count(len(names), 'import')} of torch's internals: {', '.join(shown)}{', ...' * (shown != names)}",
        )
    if summary.started is None:
        yield "", "  the packages that it imports, which --follow scans too"
    else:
        yield "", "  packages that are not installed, or that are imported only in a function or under a condition"
    yield "", "  attributes and keywords that no recorded release has"
    yield "", "  members of objects whose class is not evident, and behaviour such as sharding rules"


def _tally(summary: Summary) -> Iterator[Line]:
    counts = Counter(summary.verdict(finding).status for finding in summary.findings)
    counts["deprecated"] = sum(bool(finding.replacement) for finding in summary.findings)
    if summary.findings:
        tally = ", ".join(
            f"{counts[kind]} {kind}" for kind in (MISSING, COVERED, PRESENT, "deprecated") if counts[kind]
        )
        yield "dim", f"--all lists the uses that differ between releases: {tally}."


def _every_use(summary: Summary) -> Iterator[Line]:
    for finding in summary.findings:
        status = summary.verdict(finding).status
        yield "yellow" if status == MISSING and finding.guard else _STYLES[status], _describe(summary, finding)
        if finding.replacement:
            yield "", f"    deprecated; write {finding.rewritten or finding.replacement}"
