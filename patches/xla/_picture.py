"""Draws an XLA sharding in torch_xla's style."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import torch_xla.runtime as xr

from ._tiling import parse

if TYPE_CHECKING:
    from rich.table import Table


def visualize_sharding(
    sharding: str, use_color: bool = True, scale: float = 1.0, min_width: int = 9, max_width: int = 80
) -> Table:
    """Print and return a table with a row for each tile along dimension 0 and a column for each along dimension 1.

    Further dimensions give a cell several lines, one for each tile in row-major order. A list of devices holds copies.
    As in torch_xla, `scale` and `min_width` have no effect.
    """
    from rich import box
    from rich.align import Align
    from rich.console import Console
    from rich.markup import escape
    from rich.padding import Padding
    from rich.table import Table

    shape, devices = parse(sharding, xr.global_runtime_device_count)
    rows, columns = (*shape, 1, 1)[:2]
    depth, kind = math.prod(shape[2:]), xr.device_type()
    labels = [f"{kind} {holders if len(holders) > 1 or not shape else holders[0]}" for holders in devices]
    cells = ["\n".join(labels[start : start + depth]) for start in range(0, len(labels), depth)]

    # Many columns lose their margins first, and then take more than `max_width`: a number is never cut.
    longest_word = max(len(word) for label in labels for word in label.split())
    margin = int(columns * (longest_word + 3) < max_width)
    console = Console(width=max(max_width, columns * (longest_word + 1) + 1))
    plain = not use_color or console.color_system is None
    table = Table(
        show_header=False,
        show_lines=plain,
        padding=0,
        highlight=plain,
        pad_edge=False,
        box=box.SQUARE if plain else None,
    )
    for _ in range(columns):
        table.add_column(overflow="fold")
    padding = (1, margin, 1, margin) if plain or margin else (1, 1, 1, 0)
    for row in range(rows):
        in_row = cells[row * columns : (row + 1) * columns]
        table.add_row(*(Padding(Align(escape(cell), "center", vertical="middle"), padding) for cell in in_row))
    if depth > 1:
        console.print("Each line of a cell is a tile along the dimensions after the first two.")
    console.print(table, end="\n\n")
    return table
