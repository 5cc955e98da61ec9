"""torch 2.6 moved FSDP2 from `torch.distributed._composable.fsdp` to `torch.distributed.fsdp`."""

from __future__ import annotations

from . import Module, Moved, Table

FSDP = "torch.distributed.fsdp"
OLD, NEW = "torch.distributed._composable.fsdp", f"{FSDP}._fully_shard"
_EXPORTS = "CPUOffloadPolicy FSDPModule MixedPrecisionPolicy OffloadPolicy fully_shard register_fsdp_forward_method"
_PARTS = ("api", "collectives", "common", "init", "param", "param_group", "state")


def check_public() -> None:
    from torch.distributed._composable.fsdp import fully_shard as composable
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
    from torch.distributed.fsdp._fully_shard import _fsdp_api

    assert fully_shard is composable and isinstance(MixedPrecisionPolicy(), _fsdp_api.MixedPrecisionPolicy)


def check_composable() -> None:
    from torch.distributed._composable.fsdp import MixedPrecisionPolicy, UnshardHandle, _fsdp_api

    assert isinstance(MixedPrecisionPolicy(), _fsdp_api.MixedPrecisionPolicy)
    assert UnshardHandle.__name__ == "UnshardHandle"


PATCHES = [
    Table(
        id="moves.fsdp",
        summary="FSDP2 is in `torch.distributed.fsdp` before torch 2.6.",
        symptom="ImportError: cannot import name 'fully_shard' from 'torch.distributed.fsdp'",
        target=FSDP,
        check=check_public,
        rows=[
            Moved(_EXPORTS, OLD, FSDP),
            Moved("UnshardHandle", f"{OLD}.fully_shard", FSDP),
            Module(f"{OLD}.fully_shard", f"{NEW}._fully_shard"),
            Module(OLD, NEW),
        ],
    ),
    Table(
        id="moves.fsdp-composable",
        summary="FSDP2's modules are in `torch.distributed._composable.fsdp` after torch 2.5.",
        symptom="ModuleNotFoundError: No module named 'torch.distributed._composable.fsdp._fsdp_api'",
        target=OLD,
        check=check_composable,
        rows=[
            # Before 2.6 the package is its own successor, which has this name.
            Moved("UnshardHandle", f"{OLD}.fully_shard", OLD),
            *(Module(f"{OLD}._fsdp_{part}", f"{NEW}._fsdp_{part}", both_ways=False) for part in _PARTS),
        ],
    ),
]
