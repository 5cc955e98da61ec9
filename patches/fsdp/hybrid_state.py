"""torch 2.4 refuses the state dict of every parameter on a 2-D mesh.

Its placements are wrong only where FSDP and tensor parallelism shard the same dimension. Those stay refused.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from compatpatch import Edits, Patch

from ..checks import on_devices
from . import HOMES, part

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.fsdp._fully_shard._fsdp_param_group import FSDPParamGroup


def _shards_a_dimension_twice(parameter: Tensor) -> bool:
    dims = [placement.dim for placement in getattr(parameter, "placements", ()) if placement.is_shard()]
    return len(set(dims)) < len(dims)


def _without_the_refusal(original: Callable[..., None]) -> Callable[..., None]:
    def __init__(group: FSDPParamGroup, *args: object, **kwargs: object) -> None:
        original(group, *args, **kwargs)
        for module in {parameter._module_info.module for parameter in group.fsdp_params}:
            if any(map(_shards_a_dimension_twice, module.parameters(recurse=False))):
                continue
            for hooks in (module._state_dict_pre_hooks, module._load_state_dict_pre_hooks):
                for key, hook in list(hooks.items()):
                    if getattr(hook, "__name__", None) == "_raise_not_implemented_if_2d":
                        del hooks[key]

    return __init__


def apply(edits: Edits) -> None:
    edits.wrap(part("_fsdp_param_group"), "FSDPParamGroup.__init__", _without_the_refusal)


@on_devices(2)
def check(mesh: DeviceMesh) -> None:
    import torch
    from torch.distributed._composable.fsdp import fully_shard

    from ._checks import require_device

    require_device(mesh.device_type)
    grid = type(mesh)(mesh.device_type, [[0, 1]], mesh_dim_names=("replicate", "shard"))
    saved, loaded = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    for model in (saved, loaded):
        fully_shard(model, mesh=grid)
    loaded.load_state_dict(saved.state_dict())
    assert torch.equal(loaded.weight.to_local(), saved.weight.to_local())


PATCH = Patch(
    id="fsdp.hybrid-state",
    summary="Hybrid sharding has a state dict on torch 2.4. FSDP2 over column-wise tensor parallelism needs 2.5.",
    symptom="NotImplementedError: 2D state_dict is under development.",
    target=HOMES,
    gate={"torch": "<2.5"},
    requires=["fsdp.cpu"],
    upstream="https://github.com/pytorch/pytorch/issues/129627",
    apply=apply,
    check=check,
)
