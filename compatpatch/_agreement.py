"""Compares the ranks' patches through a key-value store.

A store, unlike a collective, needs no device, works under every back end and can say who did not come. Each rank
makes a fixed number of small requests. The last to arrive, or the first to lose patience, writes the one verdict.
"""

from __future__ import annotations

import contextlib
import itertools
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from ._errors import RanksDisagree
from ._fingerprint import digest

_AGREED = "agreed"
_MOST_LINES, _MOST_RANGES, _MOST_VALUES = 30, 12, 6


def compare(store: Any, rank: int, ranks: Sequence[int], own: Mapping[str, str], seconds: float) -> None:
    """Raise `RanksDisagree`, with the same message on every rank, unless all of `ranks` give the same `own`."""
    prefix = f"compatpatch/{store.add(f'compatpatch/calls/{rank}', 1)}"
    kind, verdict = digest(own), f"{prefix}/verdict"
    if store.add(f"{prefix}/{kind}/count", 1) == 1:
        store.set(f"{prefix}/{kind}/facts", json.dumps(own))
        store.append(f"{prefix}/kinds", f"{kind} ")
    store.append(f"{prefix}/{kind}/ranks", f"{rank} ")
    if store.add(f"{prefix}/arrived", 1) == len(ranks):
        unanimous = store.add(f"{prefix}/{kind}/count", 0) == len(ranks)
        store.compare_set(verdict, "", _AGREED if unanimous else _differences(store, prefix))
    with contextlib.suppress(RuntimeError):  # the time-out
        store.wait([verdict], timedelta(seconds=seconds))
    if not store.check([verdict]):
        absent = set(ranks).difference(*_members(store, prefix).values())
        late = f"Ranks {_ranges(absent)}" if absent else "Some ranks"
        store.compare_set(verdict, "", f"{late} did not call check_ranks_agree() within {seconds:g} s.")
    message = store.get(verdict).decode()
    if message != _AGREED:
        raise RanksDisagree(message)


def _members(store: Any, prefix: str) -> dict[str, list[int]]:
    def words(key: str) -> list[str]:
        return store.get(key).decode().split() if store.check([key]) else []

    return {kind: list(map(int, words(f"{prefix}/{kind}/ranks"))) for kind in words(f"{prefix}/kinds")}


def _differences(store: Any, prefix: str) -> str:
    groups = [(json.loads(store.get(f"{prefix}/{k}/facts")), ranks) for k, ranks in _members(store, prefix).items()]
    groups.sort(key=lambda group: min(group[1]))
    lines = []
    for name in dict.fromkeys(name for facts, _ in groups for name in facts):
        holders: dict[str, list[int]] = defaultdict(list)
        for facts, ranks in groups:
            holders[facts.get(name, "absent")] += ranks
        if len(holders) > 1:
            values = [f"{value} on ranks {_ranges(ranks)}" for value, ranks in holders.items()]
            lines.append(f"  {name}: {'; '.join(_at_most(values, _MOST_VALUES))}")
    return "\n".join(["The ranks do not have the same patches:", *_at_most(lines, _MOST_LINES)])


def _ranges(ranks: Any) -> str:
    runs = [[rank for _, rank in run] for _, run in itertools.groupby(enumerate(sorted(ranks)), lambda p: p[1] - p[0])]
    return ", ".join(_at_most([f"{r[0]}-{r[-1]}" if len(r) > 1 else str(r[0]) for r in runs], _MOST_RANGES))


def _at_most(items: list[str], count: int) -> list[str]:
    return items if len(items) <= count else [*items[:count], f"and {len(items) - count} more"]
