"""Checkpoints that other releases wrote, kept in stored/. They must always load: add to them, and change none.

    python test_interchange.py FOLDER [--preload compatpatch.auto]

writes one with the installed torch. COMPATPATCH_CHECKPOINTS names a folder of more to load.
"""

import importlib
import inspect
import os
import sys
from pathlib import Path

if __name__ == "__main__" and "--preload" in sys.argv:
    importlib.import_module(sys.argv[-1])

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed._tensor import Shard, distribute_tensor

from compatpatch.patches.checks import on_ranks

FOLDERS = [Path(__file__).parent / "stored", *map(Path, filter(None, [os.environ.get("COMPATPATCH_CHECKPOINTS")]))]


def stored(kind):
    found = sorted(path for folder in FOLDERS for path in folder.glob(f"*/{kind}"))
    assert found
    return found


def tensors(mesh, dim, scale=1):
    weight = distribute_tensor(torch.arange(15.0).view(5, 3) * scale, mesh, [Shard(dim)])
    return {"weight": weight, "half": torch.tensor([1.5 * scale]).bfloat16()}


def assert_tensors(loaded):
    assert loaded["weight"].full_tensor().flatten().tolist() == list(range(15)) and loaded["half"] == 1.5


class Training:
    def __init__(self, steps):
        self.weight = torch.nn.Parameter(torch.tensor([1.0, -2.0]))
        self.optimizer = torch.optim.AdamW([self.weight], lr=0.1, weight_decay=0.5)
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, step_size=2, gamma=0.5)
        self.run(steps)

    def run(self, steps):
        self.optimizer.param_groups[0]["foreach"] = False  # left to choose, torch_npu asks for a device
        for _ in range(steps):
            self.weight.grad = 2 * self.weight.detach()
            self.optimizer.step()
            self.scheduler.step()
        return self.weight

    def state(self):
        return {"weight": self.weight.detach(), "optimizer": self.optimizer, "scheduler": self.scheduler}


@on_ranks(2)
def write(mesh):
    dcp.save({**tensors(mesh, 0), "training": 3}, checkpoint_id="./sharded")
    dcp.save(Training(3).state(), checkpoint_id="./training")
    if "use_collectives" in inspect.signature(dcp.save).parameters:
        dcp.save({**tensors(mesh, 0), "rank": dist.get_rank()}, checkpoint_id="./rank-local", use_collectives=False)
    if hasattr(dcp, "QuantizedHuggingFaceStorageReader"):
        writer = dcp.HuggingFaceStorageWriter("hf", save_distributed=True, enable_consolidation=True)
        dcp.save(tensors(mesh, 0), storage_writer=writer)


@on_ranks(3)
def test_tensors_load_on_another_number_of_ranks(mesh):
    readers = [dcp.FileSystemReader(path) for path in stored("sharded")]
    readers += [dcp.HuggingFaceStorageReader(str(path)) for path in (*stored("hf"), *stored("hf/sharded"))]
    for reader in readers:
        dcp.load(loaded := tensors(mesh, 1, scale=0), storage_reader=reader)
        assert_tensors(loaded)
        assert "StorageMeta(" in repr(reader.read_metadata())  # with every field of this release


def test_training_resumes_to_the_same_numbers():
    expected = Training(6).weight
    for path in stored("training"):
        resumed = Training(1)
        dcp.load(resumed.state(), checkpoint_id=path)
        torch.testing.assert_close(resumed.run(3), expected, msg=str(path))


def test_any_other_missing_key_is_still_an_error():
    for state in ({"verbose": False}, {"scheduler": {"last_epoch": 0, "warmup": 1}}):
        with pytest.raises(dcp.CheckpointException, match="Missing key"):
            dcp.load(state, checkpoint_id=stored("training")[0])


@on_ranks(2)
def test_each_rank_loads_its_own_metadata(mesh):
    for path in stored("rank-local"):
        dcp.load(loaded := {**tensors(mesh, 0, scale=0), "rank": None}, checkpoint_id=path)
        assert_tensors(loaded)
        assert loaded["rank"] == dist.get_rank()
    if not hasattr(dcp.filesystem, "CURRENT_DCP_VERSION"):
        with pytest.raises(dcp.CheckpointException, match="loads only as it was sharded"):
            dcp.load(tensors(mesh, 1), checkpoint_id=path)


if __name__ == "__main__":
    os.makedirs(sys.argv[1])
    os.chdir(sys.argv[1])  # a checkpoint records its path
    write()
