"""Merges the journals of a job's processes into its report, as the JSON that docs/trace.md describes."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Sequence

from ..patches._tracing import JUDGED, Record
from . import evidence

_WHERE = "line", "caller", "phase"
_IDENTITY = {
    "call": (*_WHERE, "operator", "inputs", "patch", "finding", "is_later"),
    "move": (*_WHERE, "operator", "collective", "source", "target"),
    "name": ("line", "caller", "name", "patch"),
}
_OWN, _MADE_UP = "own", "random"


def summarize(journals: Sequence[Sequence[Record]], status: int) -> Record:
    processes, records = [], []
    for journal in journals:
        process: Record = {}
        for record in journal:
            process.update(record if record["kind"] == "process" else {})
        processes.append(process)
        records += [{**record, "process": process} for record in journal]

    def values(kind: str, field: str) -> list[str]:
        return sorted({record[field] for record in records if record["kind"] == kind})

    ranks = {process["rank"] for process in processes if "rank" in process}
    used = sorted(set(values("use", "id")).intersection(values("patch", "id")))
    correcting = {record["id"] for record in records if record["kind"] == "patch" and record["corrects"]}
    return {
        "schema_version": 1,
        "status": status,
        "torch": sorted({process["torch"] for process in processes if process.get("torch")}),
        "ranks": sorted(ranks),
        "missing_ranks": sorted(set(range(max((each.get("ranks", 0) for each in processes), default=0))) - ranks),
        "compiled": any(record["kind"] == "compiling" for record in records),
        "problems": values("problem", "text"),
        **_calls(_grouped(records, "call")),
        "names": sorted((_entry(group, "name", "patch") for group in _grouped(records, "name")), key=_by_line),
        "communication": sorted(map(_move, _grouped(records, "move")), key=lambda move: -move["bytes"]),
        "patches": used,
        "unjudged": [patch_id for patch_id in used if patch_id in correcting and patch_id not in JUDGED],
    }


def _grouped(records: Sequence[Record], kind: str) -> list[list[Record]]:
    groups: dict[str, list[Record]] = {}
    for record in records:
        if record["kind"] == kind:
            groups.setdefault(json.dumps([record[field] for field in _IDENTITY[kind]]), []).append(record)
    return list(groups.values())


def _calls(groups: Sequence[Sequence[Record]]) -> dict[str, list[Record]]:
    # In case the replay runs out of time.
    groups = sorted(groups, key=lambda group: (group[0]["is_later"], group[0]["finding"] != "refuted"))
    judged: dict[str, tuple[tuple[str, str | None, str], list[Record]]] = {}
    for group, outcome in zip(groups, evidence.replay(groups)):
        verdict = _judge(group, outcome)
        # A line's first calls and its later ones are one entry, if plain torch does the same with both.
        key = json.dumps([verdict[0], *(group[0][field] for field in _IDENTITY["call"] if field != "is_later")])
        judged.setdefault(key, (verdict, []))[1].extend(group)
    sections: dict[str, list[Record]] = {"wrong": [], "unconfirmed": [], "raises": [], "cleared": []}
    for (section, inputs, detail), group in judged.values():
        entry = _entry(group, "phase", "operator", "inputs", "patch", "fault")
        entry.update(count=_of_the_busiest_rank(group, "count"), replayed_on=inputs, evidence=detail)
        sections[section].append(entry)
    return {name: sorted(entries, key=_by_line) for name, entries in sections.items()}


def _judge(group: Sequence[Record], outcome: Record) -> tuple[str, str | None, str]:
    """The section of a call, the inputs on which plain torch has shown that, and what it did."""
    if group[0]["finding"] == "refused":
        return "raises", None, group[0]["fault"]
    own, made_up, detail = outcome.get("own"), outcome.get("made_up"), outcome.get("detail", "")
    inputs = _OWN if own else _MADE_UP
    if not (own or made_up):
        return "unconfirmed", None, "it could not be replayed on the job's inputs"
    if {own, made_up} <= {"agrees", None}:
        return "cleared", inputs, ""
    if origin := next((record["origin"] for record in group if record["origin"]), None):
        return "unconfirmed", inputs, f"plain torch may place its inputs otherwise, after {_shown(origin)}"
    if own == "agrees":
        return "unconfirmed", _MADE_UP, f"right on the first call's inputs, but on random ones {detail}"
    return "wrong" if (own or made_up) == "differs" else "raises", inputs, detail


def _move(group: Sequence[Record]) -> Record:
    entry = _entry(group, "phase", "operator", "collective", "source", "target", "avoid")
    entry.update((field, _of_the_busiest_rank(group, field)) for field in ("count", "bytes"))
    if entry["phase"] == "compiled":  # the compiler passes over a line several times, and then no run is seen
        entry.update(count=1, bytes=entry["bytes"] // entry["count"])
    return entry


def _entry(group: Sequence[Record], *fields: str) -> Record:
    first, ranks = group[0], {record["process"]["rank"] for record in group if "rank" in record["process"]}
    where = {"line": _shown(first["line"]), "caller": _shown(first["caller"])}
    return {**where, **{field: first[field] for field in fields}, "ranks": sorted(ranks)}


def _of_the_busiest_rank(group: Sequence[Record], field: str) -> int:
    totals = Counter[object]()
    for record in group:
        totals[record["process"].get("rank")] += record[field]
    return max(totals.values())


def _shown(line: tuple[str, int] | None) -> str | None:
    return line and f"{line[0].removeprefix(os.path.join(os.getcwd(), ''))}:{line[1]}"


def _by_line(entry: Record) -> list[tuple[str, int]]:
    """The user's own lines first."""
    places = ((entry[field] or ":0").rpartition(":") for field in ("caller", "line"))
    return [(file, int(number)) for file, _, number in places]
