"""Since torch 2.9 `TupleStrategy` is a pytree node, so that strategies see the tensors in a list."""

from __future__ import annotations

import sys
from typing import Any

from compatpatch import Edits, Patch

from . import DTENSOR, PUBLIC_PACKAGE

_NAME = f"{DTENSOR}._op_schema.TupleStrategy"


def probe() -> bool:
    from torch.distributed.tensor._op_schema import TupleStrategy
    from torch.utils._pytree import SUPPORTED_NODES

    return TupleStrategy not in SUPPORTED_NODES


def apply(edits: Edits) -> None:
    from torch.distributed.tensor._op_schema import TupleStrategy
    from torch.utils import _pytree

    wanted_by_others = False

    def tolerate_a_second(register: Any) -> Any:
        """torch_npu, and many a team's own backport, register it too. It then stays after a revert."""

        def wrapper(cls: Any, *args: Any, **kwargs: Any) -> None:
            nonlocal wanted_by_others
            if cls is TupleStrategy:
                wanted_by_others = True
            else:
                register(cls, *args, **kwargs)

        return wrapper

    def deregister() -> None:
        if not wanted_by_others:
            _deregister(TupleStrategy)

    edits.on_revert(deregister)
    _pytree.register_pytree_node(  # in optree's registry too, where that is installed
        TupleStrategy,
        lambda node: (list(node.childs), None),
        lambda children, _: TupleStrategy(tuple(children)),
        serialized_type_name=_NAME,
    )
    for registry in filter(None, (_pytree, sys.modules.get("torch.utils._cxx_pytree"))):
        edits.wrap(registry, "register_pytree_node", tolerate_a_second)


def _deregister(node_type: Any) -> None:
    from torch.utils import _pytree

    _pytree.SUPPORTED_NODES.pop(node_type, None)
    _pytree.SUPPORTED_SERIALIZED_TYPES.pop(node_type, None)
    _pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.pop(_NAME, None)
    if "torch.utils._cxx_pytree" in sys.modules:  # DTensor imports it wherever it can
        sys.modules["optree"].unregister_pytree_node(node_type, namespace="torch")


def check() -> None:
    from torch.distributed.tensor import _op_schema
    from torch.utils import _pytree

    first, second = _op_schema.OpStrategy([]), _op_schema.OpStrategy([])
    tree = _op_schema.TupleStrategy([first, _op_schema.TupleStrategy([second])])
    for tree_leaves in (_pytree.tree_leaves, _op_schema.tree_leaves):
        assert [id(leaf) for leaf in tree_leaves(tree)] == [id(first), id(second)], "TupleStrategy is a leaf"


PATCH = Patch(
    id="dtensor.tuple-pytree",
    summary="TupleStrategy is a pytree node.",
    symptom="`tree_leaves` returns the TupleStrategy itself, and `args_strategy` misses the tensors of a list.",
    target=DTENSOR,
    gate={"torch": "<2.9"},
    requires=[PUBLIC_PACKAGE],
    probe=probe,
    apply=apply,
    check=check,
)
