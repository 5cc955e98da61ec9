"""Makes the process groups of a mesh dimension, on the backend that was asked for."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

Backend = tuple[Any, Any]
"""A backend's name and its options. Either may be None."""
DEFAULT: Backend = (None, None)


def as_backend(choice: Any) -> Backend:
    if isinstance(choice, (tuple, list)):
        name, options = choice
        return name, options
    return (choice, None) if isinstance(choice, str) else (None, choice)


def backends_by_dimension(choices: Mapping[Any, Any] | None, ndim: int, names: Sequence[str] | None) -> list[Backend]:
    """Read a `backend_override` dictionary, whose keys are the dimensions' names or indices."""
    backends: dict[int, Backend] = {}
    for key, choice in (choices or {}).items():
        dim = names.index(key) if names and key in names else key
        if dim not in range(ndim):
            raise RuntimeError(f"Found invalid keys in backend_override: {key!r} is not in {names or range(ndim)}.")
        if dim in backends:
            raise RuntimeError(f"Found redundant keys in backend_override: dimension {dim} by name and by index.")
        backends[dim] = as_backend(choice)
    return [backends.get(dim, DEFAULT) for dim in range(ndim)]


def create_groups(device_type: str, name: str, lines: Sequence[list[int]], backend: Backend) -> list[str]:
    """Make a group of each list of ranks, as every rank must. Return the name of this rank's, if it has one."""
    kind, options = backend
    if kind == "fake":
        importlib.import_module("torch.testing._internal.distributed.fake_pg")  # registers the backend
    own = []
    for ranks in lines:
        if backend == DEFAULT:  # torch's way, which reuses the default group or splits it where it can
            names = DeviceMesh(device_type, ranks, mesh_dim_names=(name,))._dim_group_names
        else:
            timeout = getattr(options, "_timeout", None)
            takes_label = "group_desc" in inspect.signature(dist.new_group).parameters  # torch_xla's does not
            group = dist.new_group(
                ranks, timeout, kind, options, **{"group_desc": f"mesh_{name}"} if takes_label else {}
            )
            names = [group.group_name] if dist.get_rank() in ranks else []
        own += names
    return own
