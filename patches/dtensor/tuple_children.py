"""torch 2.9 renamed `TupleStrategy.childs` to `children`."""

from __future__ import annotations

import inspect
from typing import Any

from compatpatch import Edits, Patch

from . import DTENSOR, PUBLIC_PACKAGE


def apply(edits: Edits) -> None:
    from torch.distributed.tensor._op_schema import TupleStrategy

    native = "children" if "children" in inspect.signature(TupleStrategy).parameters else "childs"
    other = "childs" if native == "children" else "children"

    def accept_either_keyword(init: Any) -> Any:
        def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
            if other in kwargs and native not in kwargs:
                kwargs[native] = kwargs.pop(other)
            init(self, *args, **kwargs)

        return __init__

    # Since 2.9 torch has a read-only `childs` that warns of its deprecation. That stays.
    getter = vars(TupleStrategy).get(other) or property(lambda self: getattr(self, native))
    edits.set(TupleStrategy, other, getter.setter(lambda self, value: setattr(self, native, value)))
    edits.wrap(TupleStrategy, "__init__", accept_either_keyword)


def check() -> None:
    from torch.distributed.tensor._op_schema import OpStrategy, TupleStrategy

    leaves = [OpStrategy([])]
    for written, read in (("children", "childs"), ("childs", "children")):
        node = TupleStrategy(**{written: leaves})
        assert list(getattr(node, read)) == leaves
        setattr(node, written, [])
        assert not getattr(node, read)


PATCH = Patch(
    id="dtensor.tuple-children",
    summary="TupleStrategy answers to both `children` and `childs`.",
    symptom="AttributeError: 'TupleStrategy' object has no attribute 'children'",
    target=DTENSOR,
    requires=[PUBLIC_PACKAGE],
    apply=apply,
    check=check,
)
