"""The bookkeeping around grouped matrix multiplication, with static shapes and no trip to the host."""

from __future__ import annotations

import torch


def _histogram(input: torch.Tensor, min: int, max: int) -> torch.Tensor:
    """Count each value from `min` to `max` inclusive in an int32 tensor. Values outside the range are dropped."""
    _require_int32("input", input)
    if min > max:
        raise ValueError(f"min must not be greater than max, but the range is {min} to {max}.")
    values = input.reshape(-1)
    # A value outside adds zero to the nearest bin: selecting the values inside would make the shape dynamic.
    nearest = values.clamp(min, max)
    counts = torch.zeros(max - min + 1, dtype=torch.int32, device=input.device)
    return counts.scatter_add(0, nearest.long() - min, (nearest == values).int())


def _calculate_num_tiles(x: int, tx: int) -> int:
    """The number of tiles of size `tx` that make up `x`."""
    if x % tx:
        raise ValueError(f"{x} must be divisible by the tile size, {tx}.")
    return x // tx


def _make_group_metadata(
    *, group_sizes: torch.Tensor, m: int, tm: int, visit_empty_groups: bool
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    """Plan the kernel's grid over `m` rows in tiles of `tm`: one step for each tile that each group touches.

    Returns the row at which each group starts followed by the end of the last, the group of each step, the tile of
    each step, and the number of steps. The two lists of steps are padded to the most that any sizes could need.
    """
    _require_int32("group_sizes", group_sizes)
    groups, tiles = len(group_sizes), _calculate_num_tiles(m, tm)
    most_steps = tiles + groups - 1

    ends = group_sizes.cumsum(0, dtype=torch.int32)
    first_tile = (ends - group_sizes) // tm
    tiles_touched = (ends + tm - 1) // tm - first_tile
    steps = tiles_touched.masked_fill(group_sizes == 0, int(visit_empty_groups)).int()
    steps_so_far = steps.cumsum(0, dtype=torch.int32)

    # A step's group is the number of groups that finished before it.
    group_ids = _histogram(steps_so_far, 0, most_steps - 1).cumsum(0, dtype=torch.int32).clamp(max=groups - 1)
    step_to_tile = (first_tile - (steps_so_far - steps)).gather(0, group_ids.long())
    tile_ids = (torch.arange(most_steps, dtype=torch.int32, device=ends.device) + step_to_tile).clamp(max=tiles - 1)
    return torch.cat([ends.new_zeros(1), ends]), group_ids, tile_ids.int(), steps.sum(dtype=torch.int32)


def _require_int32(name: str, tensor: torch.Tensor) -> None:
    if tensor.dtype != torch.int32:
        raise TypeError(f"{name} must be of dtype torch.int32, not {tensor.dtype}.")
