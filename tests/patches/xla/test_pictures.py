import ast
import os
import re

import numpy as np
import pytest
import rich.console
import torch
import torch_xla
import torch_xla.runtime as xr
from torch_xla.distributed import spmd
from torch_xla.distributed.spmd.debugging import visualize_sharding, visualize_tensor_sharding

import compatpatch


def drawn(table):
    """The devices of each tile, by its row, column and line."""
    tiles = {}
    for column, cells in enumerate(table.columns):
        for row, cell in enumerate(cells.cells):
            for line, label in enumerate(cell.renderable.renderable.splitlines()):
                tiles[row, column, line] = set(np.ravel(ast.literal_eval(label.removeprefix("CPU "))))
    return tiles


def where_the_shards_lie(sharded):
    """Each element holds its own flat index, so a shard's first element tells which part of the tensor it is."""
    corners = {}
    for shard in sharded.local_shards:
        corner = (*np.unravel_index(int(shard.data.flatten()[0]), sharded.shape), 0, 0)
        corners.setdefault((corner[0], corner[1], corner[2:]), set()).add(int(shard.shard_device.split(":")[1]))
    axes = [sorted({corner[axis] for corner in corners}) for axis in range(3)]
    return {tuple(axis.index(at) for axis, at in zip(axes, corner)): held for corner, held in corners.items()}


@pytest.mark.parametrize("count", [8, 16])
def test_pictures_show_where_the_shards_lie(count):
    os.environ["CPU_NUM_DEVICES"] = str(count)
    xr.use_spmd()
    specs = [
        *((None,), (None, None), ("a",), (("a", "b", "c"),), (("c", "a"),)),
        *(("a", "b"), ("c", None), (None, ("a", "b", "c")), (("b", "c", "a"), None), (("a", "c"), "b")),
        *(("a", "b", "c"), ("c", "a", "b"), (None, None, "a"), ("b", None, "a"), (None, "c", "a", "b")),
    ]
    for devices in (np.arange(count), np.random.RandomState(0).permutation(count)):
        mesh = spmd.Mesh(devices, (count // 4, 2, 2), ("a", "b", "c"))
        for spec in specs:
            whole = torch.arange(16.0 ** len(spec)).view([16] * len(spec))
            sharded = spmd.mark_sharding(whole.to(torch_xla.device()), mesh, spec)
            assert drawn(visualize_tensor_sharding(sharded)) == where_the_shards_lie(sharded), sharded.sharding_spec


def test_other_spellings_give_the_picture_of_the_listed_form():
    transposed = ",".join(map(str, np.arange(24).reshape(2, 3, 4).transpose(2, 0, 1).ravel()))
    for spelling, listed in {
        "{devices=[2,2]<=[4]}": "{devices=[2,2]0,1,2,3}",
        "{devices=[12,2]<=[2,3,4]T(2,0,1)}": f"{{devices=[12,2]{transposed}}}",
        "{devices=[2,2]<=[2,2]T(1,0) last_tile_dims={replicated}}": "{devices=[2,2]0,2,1,3 last_tile_dim_replicate}",
        ' { devices=[2, 1] 1, 0 metadata={op_name="a"} }\n': "{devices=[2,1]1,0}",
        "{maximal device=11}": "{devices=[1,1]11}",
    }.items():
        assert drawn(visualize_sharding(spelling)) == drawn(visualize_sharding(listed))


def test_wide_pictures_lose_no_device(capsys):
    xr.set_device_type("NEURON")  # a tiled picture needs only the name, so no runtime starts
    for count in (16, 128):
        visualize_sharding(f"{{devices=[1,{count}]<=[{count}]}}")
        picture = capsys.readouterr().out
        assert re.findall(r"\d+", picture) == list(map(str, range(count))) and picture.count("NEURON") == count


def test_pictures_that_were_right_stay_the_same():
    def render_all():
        from torch_xla.distributed.spmd import debugging

        console = rich.console.Console()
        with console.capture() as capture:
            for sharding in ("", "{devices=[2,2]3,1,2,0}", "{devices=[2,1,2]0,1,2,3 last_tile_dim_replicate}"):
                console.print(debugging.visualize_sharding(sharding))
        return capture.get()

    patched = render_all()
    compatpatch.revert("xla.sharding-pictures")
    assert patched == render_all()


def test_malformed_shardings_are_named():
    for sharding, cause in {
        "devices=[2]0,1": "braces",
        "{devices=[2,2]0,1,2}": "4 places and 3 devices",
        "{devices=[2,2]<=[8]}": "4 places and 8 devices",
        "{devices=[0]<=[0]}": "0 places",
        "{devices=[2]1,1}": "twice",
        "{devices=[1]1 0}": "expected a form",
        "{devices=[2,x]0,1}": "expected a form",
        "{devices=[4]<=[2,2]T(0,0)}": "no order",
        "{devices=[2]0,1 last_tile_dims={other}}": "last_tile_dims",
        "{manual}": "where the data lies",
    }.items():
        with pytest.raises(ValueError, match=f"{re.escape(repr(sharding))}: .*{cause}"):
            visualize_sharding(sharding)
    with pytest.raises(TypeError, match="not Tensor"):
        visualize_sharding(torch.ones(2))
