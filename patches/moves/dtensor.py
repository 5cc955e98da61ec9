"""What moved inside DTensor. `patches/dtensor/_layout.py` has the modules that torch 2.5 renamed."""

from __future__ import annotations

from ..dtensor import DTENSOR, PUBLIC_PACKAGE
from . import Module, Moved, Renamed, Table

SCHEMA, OPS = f"{DTENSOR}._op_schema", f"{DTENSOR}._ops"


def check_names() -> None:
    import torch
    from torch.distributed.tensor import DTensor
    from torch.distributed.tensor._op_schema import OpSpec, PlacementStrategy
    from torch.distributed.tensor._ops import registration, utils

    assert OpSpec is PlacementStrategy and registration.register_prop_rule is utils.register_prop_rule
    operator = torch.ops.aten._test_check_tensor.default
    registration.register_prop_rule(operator)(lambda op_schema: None)
    assert operator in DTensor._op_dispatcher.sharding_propagator.op_to_rules


PATCHES = [
    Table(
        id="moves.dtensor",
        summary="DTensor's classes and helpers answer to their names and homes in every release.",
        symptom="ImportError: cannot import name 'OpSpec' from 'torch.distributed.tensor._op_schema'",
        target=DTENSOR,
        requires=[PUBLIC_PACKAGE],
        check=check_names,
        rows=[
            Renamed(f"{SCHEMA}:PlacementStrategy", f"{SCHEMA}:OpSpec"),
            Moved("register_op_strategy register_prop_rule", f"{OPS}.utils", f"{OPS}.registration"),
            Module(f"{OPS}.utils", f"{OPS}.registration"),
        ],
    ),
]
