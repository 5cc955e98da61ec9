"""A call of an operator as a rule sees it: arguments by name, with a description in place of each tensor."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec

EXACT_NUMBERS = frozenset({"ord", "p", "min", "max"})
"""The numeric arguments whose value a rule may read. Of the others, it can only tell whether they are zero."""


@dataclass(eq=False)
class Operand:
    """One tensor argument."""

    name: str
    spec: Any

    def __post_init__(self) -> None:
        self.shape: tuple[int, ...] = tuple(self.spec.tensor_meta.shape)
        self.ndim = len(self.shape)
        self.dtype = self.spec.tensor_meta.dtype
        self.placements: tuple[Any, ...] = tuple(self.spec.placements)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    def dim(self, dim: int) -> int:
        """The dimension counted from the front."""
        count = max(self.ndim, 1)
        if not -count <= dim < count:
            raise IndexError(f"Dimension out of range (expected to be in range of [{-count}, {count - 1}], got {dim})")
        return dim % count

    def dims(self, dims: int | Sequence[int] | None) -> list[int]:
        """The dimensions that a `dim` argument names. None and the empty list name them all."""
        if dims is None or (isinstance(dims, Sequence) and not dims):
            return list(range(self.ndim))
        return [self.dim(dim) for dim in (dims if isinstance(dims, Sequence) else [dims])]


class Signature(NamedTuple):
    names: tuple[str, ...]
    """The positional arguments."""
    defaults: dict[str, Any]
    written: frozenset[str]
    outs: tuple[str, ...]
    numbers: frozenset[str]
    tensors: frozenset[str]
    """The arguments that may hold a tensor, or a list of them."""
    is_view: bool
    reshapes_in_place: bool
    returns_first: bool
    is_random: bool


@functools.cache
def signature(op: Any) -> Signature:
    arguments = op._schema.arguments
    numeric = ("Tensor", "number", "float", "complex")
    aliases = any(a.alias_info and not a.alias_info.is_write for a in arguments)
    written = frozenset(a.name for a in arguments if a.alias_info and a.alias_info.is_write and not a.is_out)
    return Signature(
        names=tuple(a.name for a in arguments if not a.kwarg_only),
        defaults={a.name: a.default_value for a in arguments if a.has_default_value()},
        written=written,
        outs=tuple(a.name for a in arguments if a.is_out),
        numbers=frozenset(a.name for a in arguments if any(kind in str(a.type) for kind in numeric)) - EXACT_NUMBERS,
        tensors=frozenset(a.name for a in arguments if "Tensor" in str(a.type)),
        is_view=aliases,
        reshapes_in_place=torch.Tag.inplace_view in op.tags,
        returns_first=bool(op._schema.returns) and arguments[0].name in written,
        # torch leaves the dropout of attention to the kernel.
        is_random=torch.Tag.nondeterministic_seeded in op.tags and "attention" not in op.name(),
    )


def bind(declared: Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The given arguments by name, but for `out` tensors. An integer `out` sets the type that a sum is taken in."""
    arguments = dict(zip(declared.names, args))
    if kwargs:
        arguments.update((name, value) for name, value in kwargs.items() if name not in declared.outs)
        if "out" in kwargs and "dtype" in declared.defaults and arguments.get("dtype") is None:
            dtype = getattr(kwargs["out"], "tensor_meta", kwargs["out"]).dtype
            if not dtype.is_floating_point and not dtype.is_complex:
                arguments["dtype"] = dtype
    return arguments


def invoke(op: Any, arguments: Mapping[str, Any]) -> Any:
    """The reverse of `bind`. torch takes twice as long over arguments that come by name."""
    keywords = dict(arguments)
    return op(*[keywords.pop(name) for name in signature(op).names if name in keywords], **keywords)


def leaves(arguments: Mapping[str, Any]) -> Iterator[Any]:
    for value in arguments.values():
        yield from value if isinstance(value, (list, tuple)) else (value,)


def map_leaves(function: Callable[[str, Any], Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Apply ``function(name, value)`` to each argument, or to its items. Lists become tuples, which can be hashed."""
    return {
        name: tuple([function(name, item) for item in value])
        if isinstance(value, (list, tuple))
        else function(name, value)
        for name, value in arguments.items()
    }


class Call:
    """Built from arguments that hold a `DTensorSpec` for each tensor."""

    def __init__(self, op: Any, arguments: Mapping[str, Any]) -> None:
        self.given = map_leaves(lambda name, x: Operand(name, x) if isinstance(x, DTensorSpec) else x, arguments)
        self.op = op
        self.signature = signature(op)
        self.name: str = op._schema.name.partition("::")[2]
        self.arguments = {**self.signature.defaults, **self.given}
        self.operands = [x for x in leaves(self.given) if isinstance(x, Operand)]
        self.first = self.operands[0]

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def get(self, name: str, default: Any = None) -> Any:
        """An argument that only some of the rule's operators have."""
        return self.arguments.get(name, default)
