"""Views that cut a sharded dimension. They look at a gathered copy, so what is written to them must be carried back."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import DTensor

from ._adapter import RELEASE, as_list
from ._call import bind, leaves, signature
from ._moves import make_writable, move, placed, writable


class _Origin(NamedTuple):
    """A DTensor's data and its gathered copy, each with its spec."""

    local: Any
    spec: Any
    gathered: Any
    gathered_spec: Any
    earlier: _Origin | None
    """Where the DTensor comes from, if it is such a view too."""
    pending: Any
    """The DTensor itself, if it has to be reduced before it lies as `spec` says."""

    def after(self, origin: _Origin | None) -> _Origin:
        return self._replace(earlier=self.earlier.after(origin) if self.earlier else origin)

    def fetch(self) -> None:
        if self.earlier:
            self.earlier.fetch()
        if self.pending is not None:
            make_writable(self.pending)
        self.gathered.copy_(move(self.local, self.spec, self.gathered_spec.placements))

    def write_back(self) -> None:
        self.local.copy_(move(self.gathered, self.gathered_spec, self.spec.placements))
        if self.earlier:
            self.earlier.write_back()


class GatheredView(DTensor):
    """A type of its own, so that only calls on these views pay for the search for writes."""

    __slots__ = ()
    _origin: _Origin | None
    """None once the view has gone into or come out of a compiled function, which passes on its data alone."""

    @classmethod
    @torch._disable_dynamo
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        declared, kwargs = signature(func), kwargs or {}
        arguments = {**bind(declared, args, kwargs), **kwargs}
        changed = () if declared.reshapes_in_place else (*declared.written, *declared.outs)
        targets = [x for x in leaves({name: arguments.get(name) for name in changed}) if _origin_of(x)]
        for target in targets:  # the base may have changed since the view was taken
            target._origin.fetch()
        viewed = _origin_of(args[0]) if declared.is_view else None

        with _as_plain(list(leaves(arguments))):
            results = func(*args, **kwargs)

        if targets:
            _write_back(*targets)
        for result in as_list(results) if viewed else ():
            _mark(result, viewed)
        return results

    @staticmethod
    def __tensor_unflatten__(*parts: Any, **named_parts: Any) -> Any:
        view = DTensor.__tensor_unflatten__(*parts, **named_parts)
        _mark(view, None)  # a compiled function insists on the type that it was traced with
        return view

    def __coerce_tangent_metadata__(self) -> Any:
        """The gradient that arrives for a view is a plain DTensor."""
        return DTensor(self._local_tensor, self._spec, requires_grad=self.requires_grad).__coerce_tangent_metadata__()

    def __reduce_ex__(self, protocol: Any) -> Any:
        with _as_plain([self]):
            return self.__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        with _as_plain([self]):
            return copy.deepcopy(self, memo)


def _write_back(first: Any, *others: Any) -> None:
    """The whole copy goes back, so of two views of one base, the second must first learn of the other's write."""
    values = [view._local_tensor.clone() for view in others]
    first._origin.write_back()
    for view, value in zip(others, values):
        view._origin.fetch()
        view._local_tensor.copy_(value)
        view._origin.write_back()


def _origin_of(value: Any) -> _Origin | None:
    return value._origin if type(value) is GatheredView else None


def _mark(view: Any, origin: _Origin | None) -> None:
    """Record that the view looks at the origin's copy, or at a further copy of that."""
    _claim_dispatch()
    later = _origin_of(view)
    view.__class__, view._origin = GatheredView, later.after(origin) if later else origin


@functools.cache
def _claim_dispatch() -> None:
    """torch 2.10 and 2.11 skip the `__torch_dispatch__` of a DTensor's subclass, but heed a rule registered for it."""
    if RELEASE in ((2, 10), (2, 11)):
        from torch._library.simple_registry import singleton

        for name in torch._C._dispatch_get_all_op_names():
            singleton.find(name).torch_dispatch_rules.register(GatheredView, GatheredView.__torch_dispatch__.__func__)


@contextlib.contextmanager
def _as_plain(values: Sequence[Any]) -> Iterator[None]:
    """Make the views DTensors for a while. Unlike with new wrappers, what an operator does to them stays."""
    views = []
    for value in values:
        if type(value) is GatheredView:
            views.append((value, value.__dict__.pop("_origin")))
            value.__class__ = DTensor
    try:
        yield
    finally:
        for view, origin in views:
            _mark(view, origin)


def view_of_gathered(placements: Sequence[Any], op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Take the view once its input has these placements."""
    base, placements = args[0], writable(placements)
    spec = placed(base._spec, placements)
    takes_part = spec.mesh.get_coordinate() is not None
    gathered = move(base._local_tensor, base._spec, placements) if takes_part else base._local_tensor
    results = op(DTensor(gathered, spec, requires_grad=False), *args[1:], **kwargs)
    if takes_part and _may_be_written():
        kept = writable(base.placements)
        home, pending = (base._spec, None) if kept == tuple(base.placements) else (placed(base._spec, kept), base)
        origin = _Origin(base._local_tensor, home, gathered, spec, None, pending)
        for result in as_list(results):
            _mark(result, origin)
    return results


def _may_be_written() -> bool:
    """Of the gradient formulas, only that of a write to a view does one. The others' results become `.grad`."""
    node = torch._C._current_autograd_node()
    return node is None or "CopySlices" in node.name()
