"""Attaches to a process's torch as its parts arrive: the process group, the compiler and DTensor."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection, MutableMapping
from types import CodeType
from typing import Any, TypeVar

from compatpatch import Edits

from .._runtime import PLANNER
from .._stacks import BASE
from ..collectives import GLOO_REDUCTIONS
from . import CACHE_KEYS, GLOO_PARTIALS, REPLAYED_SCALARS, Journal, Record

Function = TypeVar("Function", bound=Callable[..., Any])
_DISPATCHERS = "torch.distributed.tensor._dispatch", "torch.distributed._tensor._dispatch"


def describe() -> Record:
    """The rank is the launcher's, which is all there is of one that dies before it joins the others."""
    rank, ranks = (os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE"))
    is_launched = all(number.isdecimal() and len(number) < 8 for number in (rank, ranks))
    version = getattr(sys.modules.get(BASE), "__version__", None)
    return {"torch": version and str(version), **({"rank": int(rank), "ranks": int(ranks)} if is_launched else {})}


def is_reached_otherwise(value: object) -> bool:
    """Whether a patch that gives this a name has also made it an attribute of `torch.ops`."""
    return type(value).__name__ == "OpOverloadPacket"


def only_clears_caches(undo: object) -> bool:
    return getattr(undo, "__name__", "") in ("clear_caches", "look_up_again")


class Job:
    def __init__(self, journal: Journal, use: Callable[[str], None], before_compiling: Callable[[], None]) -> None:
        """`use` is told the id of a patch that has had an effect."""
        self._journal, self._use, self._before_compiling = journal, use, before_compiling
        self._watch: Any = None
        self._applied: set[str] = set()
        self._hidden: set[CodeType] = set()
        self._awaited: dict[tuple[str, str], Callable[[Any], None]] = {
            (BASE, "__version__"): lambda _: journal.write("process", torch=describe()["torch"]),
            ("torch.distributed.distributed_c10d", "_update_default_pg"): self._watch_the_group,
            ("torch._dynamo.output_graph", "OutputGraph"): self._watch_the_compiler,
        }

    def after_import(self, left_off: Collection[str]) -> None:
        if PLANNER in left_off and not sys.modules.keys().isdisjoint(_DISPATCHERS):
            self._journal.count(PLANNER, lambda: {"kind": "problem", "text": f"without {PLANNER}, no call is seen."})
        for module, name in list(self._awaited):
            if hasattr(sys.modules.get(module), name) and (attach := self._awaited.pop((module, name), None)):
                attach(sys.modules[module])

    def _watch_the_group(self, c10d: Any) -> None:
        update = c10d._update_default_pg

        def note_the_rank(group: Any) -> None:
            update(group)
            if hasattr(group, "rank"):
                self._journal.write("process", rank=group.rank(), ranks=group.size())

        c10d._update_default_pg = note_the_rank

    def _watch_the_compiler(self, output_graph: Any) -> None:
        begin = output_graph.OutputGraph.__init__

        def begin_the_first_graph(*args: object, **kwargs: object) -> None:
            output_graph.OutputGraph.__init__ = begin
            self._journal.write("compiling")
            self._before_compiling()
            begin(*args, **kwargs)

        output_graph.OutputGraph.__init__ = begin_the_first_graph
        for code in self._hidden:
            _skip(code)

    def hidden_from_the_compiler(self, function: Function) -> Function:
        """It may be inlined, but does not start a graph where the function that it stands before would not."""
        if function.__code__ not in self._hidden:
            self._hidden.add(function.__code__)
            _skip(function.__code__)
        return function

    def applied(self, patch_id: str, edits: Edits) -> None:
        """What is watched of a patch is watched through its own recorder, and so for as long as the patch is on."""
        self._applied.add(patch_id)
        if patch_id == PLANNER:
            from . import calls, forward_lines, other_faults, switches, traffic
            from .watch import Watch

            self._watch = Watch(self._journal)
            switches.watch(edits, self._use)
            forward_lines.keep(edits)
            calls.watch(edits, self._watch)
            traffic.watch(edits, self._watch)
            if GLOO_REDUCTIONS in self._applied:  # which comes with torch itself, and so before there is a watch
                other_faults.watch_reduce_scatters(edits, self._watch)
        elif self._watch and patch_id in (CACHE_KEYS, REPLAYED_SCALARS, GLOO_PARTIALS):
            from .other_faults import WATCHERS

            WATCHERS[patch_id](edits, self._watch)

    def sees_reads(self, patch_id: str, mapping: MutableMapping[Any, Any], key: object) -> bool:
        """Whether `use` will hear of it when this entry, which the patch is setting, is read."""
        if self._watch is None:
            return False
        from .._runtime.internals import our_handlers
        from .switches import Switches

        if mapping is our_handlers:
            self._watch.handlers[key] = patch_id
        return isinstance(mapping, Switches)


def _skip(code: CodeType) -> None:
    if skip_code := getattr(sys.modules.get("torch._dynamo.eval_frame"), "skip_code", None):
        skip_code(code)
