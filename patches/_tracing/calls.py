"""Watches the runtime for the calls that it takes from torch.

A call that torch plans and gets right never comes here once its plan is cached.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from torch._ops import OpOverload
from torch.distributed.tensor import DTensor
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding

from compatpatch import Edits

from .._runtime import executor, gathered, registry, routing, strided
from .._runtime.call import as_list, leaves, signature
from .._runtime.internals import Args, Kwargs
from .._runtime.marks import LINKS
from .._runtime.placements import same
from .._runtime.plan import Plan
from .._runtime.registry import Entry
from . import forward_lines, verdict
from .capture import specs_among
from .watch import Finding, Invocation, Watch

Function = Callable[..., Any]
_NOTES = "_compatpatch_trace"
"""What is known of a plan is kept on it, and so goes when the plan leaves its cache."""


class _Thread(threading.local):
    asked: tuple[OpSchema, object] | None = None
    """What torch has just answered to a call that it then lost: a plan or an error."""
    new_plan: tuple[OutputSharding | None] | None = None
    """Set by a call whose plan is new: torch's own for it, if there is one."""
    is_in_a_view = False
    """A gathered view is taken by a second call, on the copy."""


def watch(edits: Edits, shared: Watch) -> None:
    watcher = _Watcher(shared)
    edits.wrap(routing, "select_handler", watcher.around_routing)
    edits.wrap(executor, "run", watcher.around_run)
    edits.wrap(executor, "plan_for", watcher.around_planning)
    edits.wrap(gathered, "view", watcher.around_view)
    edits.wrap(gathered, "run_linked", watcher.around_linked_call)


class _Watcher:
    def __init__(self, shared: Watch) -> None:
        self._watch, self._thread = shared, _Thread()
        self._views: WeakKeyDictionary[object, Invocation] = WeakKeyDictionary()
        """By its link, how each gathered view was taken."""

    def around_routing(self, select_handler: Function) -> Function:
        watch, thread = self._watch, self._thread

        def run_by(handler: Function, op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
            return watch.run_as((op, args, kwargs), handler, op, args, kwargs)

        def wrapper(schema: OpSchema, plan_natively: routing.Planner, is_cached: bool = False) -> Any:
            answer: object = None

            def plan_and_keep() -> object:
                nonlocal answer
                try:
                    answer = plan_natively()
                except Exception as error:
                    answer = type(error), str(error)  # the error itself would keep its frames' tensors
                    raise
                return answer

            decision = select_handler(schema, plan_and_keep, is_cached)
            thread.asked = None
            if type(decision) is OutputSharding:
                if _NOTES not in decision.__dict__:
                    setattr(decision, _NOTES, None)
                    with watch.harmlessly(schema.op):
                        watch.lineage.note(specs_among(schema.args_schema), specs_among(decision.output_spec))
                return decision
            thread.asked = (schema, answer) if type(answer) in (tuple, OutputSharding) else None
            return (
                functools.partial(run_by, decision) if decision is not routing.run and callable(decision) else decision
            )

        return wrapper

    def around_run(self, run: Function) -> Function:
        watch, thread = self._watch, self._thread

        def wrapper(entry: Entry, args: Args, kwargs: Kwargs, **options: Any) -> Any:
            outer = watch.running.call, thread.new_plan
            watch.running.call, thread.new_plan = (entry.signature.op, args, kwargs), None
            try:
                results = run(entry, args, kwargs, **options)
                if thread.new_plan:
                    with watch.harmlessly(entry.signature.op):
                        self._note_results(args, results, *thread.new_plan)
                return results
            finally:
                watch.running.call, thread.new_plan = outer

        return wrapper

    def _note_results(self, args: Args, results: object, torchs: OutputSharding | None) -> None:
        ours, lineage = specs_among(results), self._watch.lineage
        lineage.note(given := specs_among(args), ours)
        for spec, other in zip(ours, specs_among(torchs.output_spec) if torchs else ()):
            if any(spec is each for each in given):
                continue  # the target of an in-place call, which keeps its spec, and shares that with other tensors
            if len(spec.placements) == len(other.placements) and not all(map(same, spec.placements, other.placements)):
                lineage.note_origin(spec, other, forward_lines.here()[0])

    def around_planning(self, plan_for: Function) -> Function:
        watch, thread = self._watch, self._thread

        def wrapper(entry: Entry, *args: Any, **kwargs: Any) -> Plan:
            plan: Plan = plan_for(entry, *args, **kwargs)
            call, asked, thread.asked = watch.running.call, thread.asked, None
            # The parts of a rule that is written in other operators are not the program's calls.
            if call and entry.patch and not (registry._is_rewriting.get() or thread.is_in_a_view):
                if _NOTES not in plan.__dict__:
                    setattr(plan, _NOTES, None)
                    with watch.harmlessly(call[0]):
                        setattr(plan, _NOTES, self._judge(entry, call, asked))
                if finding := plan.__dict__[_NOTES]:
                    scalars = [x for x in (*call[1], *call[2].values()) if type(x) in (int, float)]
                    watch.report(finding, call[0]._name, call, scalars)
            return plan

        return wrapper

    def _judge(self, entry: Entry, call: Invocation, asked: tuple[OpSchema, Any] | None) -> Finding | None:
        op, args, kwargs = call
        schema, answer = asked if asked and asked[0].op is op else (None, None)
        self._thread.new_plan = (answer if isinstance(answer, OutputSharding) else None,)
        if any(map(strided.dims_in, specs_among(args))) and verdict.lacks_strided_views():
            return None
        if answer is None:
            found: Finding | None = verdict.without_asking(entry, args, self._watch.handlers.get(op))
        elif isinstance(answer, OutputSharding):
            found = verdict.of_torchs_plan(entry, schema, answer)
        else:
            found = verdict.of_a_refusal(entry, *answer)
        return found and found.of((args, kwargs))

    def around_view(self, view: Function) -> Function:
        def wrapper(placements: object, op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
            outer, self._thread.is_in_a_view = self._thread.is_in_a_view, True
            try:
                results = view(placements, op, args, kwargs)
            finally:
                self._thread.is_in_a_view = outer
            for result in as_list(results)[:1]:
                if link := LINKS.get(result._local_tensor):
                    self._views[link] = op, (args[0]._spec, *args[1:]), kwargs
            return results

        return wrapper

    def around_linked_call(self, run_linked: Function) -> Function:
        def wrapper(op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
            declared = signature(op)
            if (declared.written or declared.outs) and not declared.reshapes_in_place:
                with self._watch.harmlessly(op):
                    self._note_write(op, {**dict(zip(declared.names, args)), **kwargs})
            return self._watch.run_as((op, args, kwargs), run_linked, op, args, kwargs)

        return wrapper

    def _note_write(self, op: OpOverload, arguments: Kwargs) -> None:
        written = leaves({name: arguments.get(name) for name in signature(op).showing_outs().written})
        links = (LINKS.get(x._local_tensor) for x in written if isinstance(x, DTensor))
        if link := next((link for link in links if link in self._views and link.has_base()), None):
            view = self._views[link]
            self._watch.report(verdict.LOST_WRITE.of(view[1]), op._name, view, is_written_to=True)
