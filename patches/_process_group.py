"""Reaching the store behind a process group."""

from __future__ import annotations

from typing import Any

import torch.distributed as dist

from compatpatch import UsageError


def store_and_ranks(group: Any) -> tuple[Any, int, list[int]]:
    """Return the group's store, this process's global rank, and the global ranks of the group."""
    if not dist.is_available() or not dist.is_initialized():
        raise UsageError("Call torch.distributed.init_process_group() before check_ranks_agree().")
    group = dist.group.WORLD if group is None else group
    if not isinstance(group, dist.ProcessGroup):
        raise UsageError(f"Expected a process group that this rank is a member of, got {group!r}.")
    return dist.distributed_c10d._get_process_group_store(group), dist.get_rank(), dist.get_process_group_ranks(group)
