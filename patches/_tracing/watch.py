"""What the watchers of one process share, and how they report a call."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from torch._ops import OpOverload
from torch.distributed.tensor import DTensor
from torch.utils._pytree import tree_map_only

from .._runtime.internals import Args, Kwargs
from . import Journal, Record, forward_lines, wording
from .capture import Keeper, specs_among
from .lineage import Lineage

Invocation = tuple[OpOverload, Args, Kwargs]


class Finding(NamedTuple):
    finding: str
    """`refuted` if torch's plan is not one that the rule allows, `refused` if it has none, and else `unknown`."""
    patch: str
    fault: str
    inputs: Sequence[str] = ()

    def of(self, arguments: object) -> Finding:
        return self._replace(inputs=wording.inputs(specs_among(arguments)))


class _Running(threading.local):
    call: Invocation | None = None
    """The innermost that compatpatch runs, or whose inputs torch redistributes. That has an `OpInfo` for `args`."""


class Watch:
    def __init__(self, journal: Journal) -> None:
        self.journal, self.lineage, self.running = journal, Lineage(), _Running()
        self.handlers: dict[object, str] = {}
        """The patch behind each handler of ours in torch's table."""
        self._keeper = Keeper(journal)
        self._first_scalars: dict[Hashable, Sequence[float]] = {}

    @contextlib.contextmanager
    def harmlessly(self, op: object) -> Iterator[None]:
        """A failure of ours must not end the job, nor pass for an all-clear."""
        try:
            yield
        except Exception as error:
            self.failed(op, error)

    def failed(self, op: object, error: Exception) -> None:
        """For where `harmlessly` would cost every step."""
        problem = f"looking at {op} raised {type(error).__name__}."
        self.journal.count(problem, lambda: {"kind": "problem", "text": problem})

    def run_as(self, call: Invocation, function: Any, *args: object, **kwargs: object) -> Any:
        outer, self.running.call = self.running.call, call
        try:
            return function(*args, **kwargs)
        finally:
            self.running.call = outer

    def report(
        self,
        finding: Finding,
        name: str,
        call: Invocation | Callable[[], Invocation],
        scalars: Sequence[float] = (),
        **options: Any,
    ) -> None:
        """Count the finding on the current line. Its first `call` there is kept, with the options of a `Sample`.

        So is the first with other `scalars`, since a wrong plan gives the right sum while it adds 0.
        """

        def describe() -> Record:
            record = {"kind": "call", **forward_lines.record(place), "operator": wording.operator(name)}
            record.update(finding._asdict(), origin=None, sample=None, is_later=is_later)
            if finding.finding != "refused":
                with self.harmlessly(name):
                    op, *arguments = call() if callable(call) else call
                    args, kwargs = tree_map_only(DTensor, self.lineage.on_plain_torch, arguments)
                    origin = self.lineage.origin_of(specs_among((args, kwargs)))
                    record["origin"] = origin.record()["line"] if origin else None
                    record["sample"] = self._keeper.keep(op, args, kwargs, **options)
            return record

        try:
            place = forward_lines.here()
            # An error's text may hold sizes, which must not make a new entry at every step.
            key = place, name, finding[:2], finding.inputs
            if key not in self._first_scalars:
                self._first_scalars[key] = scalars
            is_later = scalars != self._first_scalars[key] and finding.finding != "refused"
            self.journal.count((key, is_later), describe)
        except Exception as error:
            self.failed(name, error)
