import inspect
import threading
from concurrent.futures import Future

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed._shard.sharded_tensor import Shard as LocalShard
from torch.distributed._shard.sharded_tensor import init_from_local_shards
from torch.distributed.checkpoint.staging import BlockingAsyncStager, DefaultStager, StagingOptions
from torch.distributed.checkpoint.state_dict_loader import _load_state_dict_from_keys
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType, AsyncSaveResponse
from torch.distributed.tensor import Shard, distribute_tensor

from compatpatch.patches.checkpoint._backports.staging import snapshot
from compatpatch.patches.checks import on_ranks

RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))


class Progress:
    def __init__(self, step):
        self.step = step

    def state_dict(self):
        return {"step": self.step}

    def load_state_dict(self, state):
        self.step = state["step"]


class HeldWriter(dcp.FileSystemWriter):
    """Writes only once the test has changed the state."""

    def __init__(self, path):
        super().__init__(path)
        self.go = threading.Event()

    def write_data(self, plan, planner):
        assert self.go.wait(60)
        return super().write_data(plan, planner)


@on_ranks(2)
def test_async_save_keeps_the_values_that_it_was_given(mesh, tmp_path):
    stagers = {
        "writer": None,
        "blocking": BlockingAsyncStager(),
        "default": DefaultStager(StagingOptions(False, False, False, False)),
        "threaded": DefaultStager(StagingOptions(False, True, True, False)),
    }
    for name, stager in stagers.items():
        weight = torch.arange(10.0).view(5, 2)
        state = {"w": distribute_tensor(weight.clone(), mesh, [Shard(0)]), "b": [torch.tensor(1.0)], "at": Progress(3)}
        writer = HeldWriter(tmp_path / name)
        upload = dcp.async_save(
            state, storage_writer=writer, async_stager=stager, async_checkpointer_type=AsyncCheckpointerType.THREAD
        )
        assert isinstance(upload, AsyncSaveResponse if name == "threaded" else Future)
        if name == "threaded":
            assert upload.staging_completion.result() is None
            upload = upload.upload_completion
        state["w"].to_local().zero_()
        state["b"][0].zero_()
        state["at"].step += 1
        writer.go.set()
        assert isinstance(upload.result(), dcp.Metadata)
        if stager:
            stager.close()
        loaded = _load_state_dict_from_keys(checkpoint_id=tmp_path / name)
        torch.testing.assert_close(loaded, {"w": weight, "b": [torch.tensor(1.0)], "at": {"step": 3}})


def test_the_stager_copies_into_shared_memory_and_keeps_ties():
    stager = DefaultStager(StagingOptions(False, True, False, False))
    weight, history = torch.nn.Parameter(torch.ones(2, 3)), [1, 2]
    staged = stager.stage({"a": weight, "b": weight, "t": weight.detach().t(), "history": history})
    weight.detach().zero_()
    history.append(3)
    assert staged["a"] is staged["b"] and staged["a"].is_shared() and staged["history"] == [1, 2]
    assert torch.equal(staged["t"], torch.ones(3, 2))


@on_ranks(2)
def test_a_sharded_tensor_is_staged_too(mesh):
    local, rank = torch.ones(2), dist.get_rank()
    sharded = init_from_local_shards([LocalShard.from_tensor_and_offsets(local, [2 * rank], rank)], 4)
    staged = snapshot({"w": sharded})
    local.zero_()
    assert staged["w"].local_tensor().tolist() == [1, 1] and not sharded.local_tensor().any()


def test_a_failure_to_stage_reaches_both_futures(tmp_path):
    class Uncopyable:
        def __deepcopy__(self, memo):
            assert returned.wait(60)
            raise OSError("out of memory")

    returned, stager = threading.Event(), DefaultStager(StagingOptions(False, False, True, False))
    response = dcp.async_save({"x": Uncopyable()}, checkpoint_id=tmp_path, async_stager=stager)
    returned.set()
    for future in (response.staging_completion, response.upload_completion):
        with pytest.raises(OSError, match="out of memory"):
            future.result()
    assert not (tmp_path / ".metadata").exists()


@on_ranks(2)
def test_no_dist_lets_one_rank_save_and_load_alone(mesh, tmp_path):
    if dist.get_rank() == 1:
        state = {"w": torch.ones(2), "at": Progress(3), "epoch": 5}
        dcp.save(state, checkpoint_id=tmp_path / "now", no_dist=True)
        dcp.async_save(state, checkpoint_id=tmp_path / "later", no_dist=True).result()
        for name in ("now", "later"):
            loaded = {"w": torch.zeros(2), "at": Progress(0), "epoch": 0}
            dcp.load(loaded, checkpoint_id=tmp_path / name, no_dist=True)
            assert (loaded["w"].tolist(), loaded["at"].step, loaded["epoch"]) == ([1, 1], 3, 5)
    dist.barrier()


def test_keywords_that_cannot_be_honoured_are_refused_and_hidden(tmp_path):
    def async_save(**options):
        return dcp.async_save({"step": 1}, checkpoint_id=tmp_path / "async", **options).result()

    def save(**options):
        return dcp.save({"step": 1}, checkpoint_id=tmp_path / "sync", **options)

    def writer(**options):
        return dcp.FileSystemWriter(tmp_path, **options)

    formats = dcp.filesystem.SerializationFormat
    cases = [
        (save, dcp.save, "use_collectives", True, False, (2, 9)),
        (async_save, dcp.async_save, "use_collectives", True, False, (2, 9)),
        (async_save, dcp.async_save, "async_checkpointer_type", *AsyncCheckpointerType, (2, 7)),
        (dcp.DefaultSavePlanner, dcp.DefaultSavePlanner, "enable_plan_caching", False, True, (2, 7)),
        (writer, dcp.FileSystemWriter, "serialization_format", *formats, (2, 8)),
    ]
    for call, function, keyword, default, other, since in cases:
        assert call(**{keyword: default})
        assert (keyword in inspect.signature(function).parameters) == (since <= RELEASE)
        if since > RELEASE:
            with pytest.raises(NotImplementedError, match=rf"cannot honour .* torch 2\.{since[1]} and later"):
                call(**{keyword: other})
