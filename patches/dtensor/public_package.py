"""torch 2.5 moved `torch.distributed._tensor` to `torch.distributed.tensor`, and renamed or split its modules."""

from __future__ import annotations

import importlib

from compatpatch import Edits, Patch

from . import DTENSOR, PUBLIC_PACKAGE
from ._layout import NEW_TO_OLD, PRIVATE

_EXPORTS = (
    *("DTensor", "DeviceMesh", "Partial", "Placement", "Replicate", "Shard"),
    *("distribute_module", "distribute_tensor", "init_device_mesh"),
    *("empty", "full", "ones", "rand", "randn", "zeros"),
)
# What importing the package loads on later releases, so that code reaches it as an attribute.
_LOADED = (
    *("_api", "_collective_utils", "_dispatch", "_dtensor_spec", "_op_schema", "_ops", "_random", "_redistribute"),
    *("_sharding_prop", "_tp_conv", "_utils", "placement_types", "_ops.utils"),
)


def probe() -> bool:
    return not hasattr(importlib.import_module(DTENSOR), "DTensor")


def apply(edits: Edits) -> None:
    public, private = importlib.import_module(DTENSOR), importlib.import_module(PRIVATE)
    for new, old in NEW_TO_OLD.items():
        edits.alias_module(f"{DTENSOR}.{new}", f"{PRIVATE}.{old}")
    for name in _EXPORTS:
        edits.set(public, name, getattr(private, name))
    edits.set(public, "__all__", list(_EXPORTS))
    for name in _LOADED:
        importlib.import_module(f"{DTENSOR}.{name}")
    for name in ("empty", "full", "ones", "rand", "randn", "zeros"):
        edits.set(public._api, name, getattr(private, name))
    for new, old in NEW_TO_OLD.items():
        if new.startswith("_ops."):
            edits.set(private.ops, new.partition(".")[2], importlib.import_module(f"{PRIVATE}.{old}"))


def check() -> None:
    from torch.distributed._tensor import DTensor as Private
    from torch.distributed.tensor import DTensor
    from torch.distributed.tensor._dtensor_spec import DTensorSpec
    from torch.distributed.tensor._ops._math_ops import DTensorSpec as SpecOfTheRules

    assert DTensor is Private and DTensorSpec is SpecOfTheRules


PATCH = Patch(
    id=PUBLIC_PACKAGE,
    summary="`torch.distributed.tensor` and its submodules exist on torch 2.4.",
    symptom="ImportError: cannot import name 'DTensor' from 'torch.distributed.tensor'",
    target=(DTENSOR, PRIVATE),
    gate={"torch": "<2.5"},
    probe=probe,
    apply=apply,
    check=check,
)
