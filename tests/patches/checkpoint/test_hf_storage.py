"""The Hugging Face reader and writer under torch's names: ours before 2.9, and torch's own, guarded, from then on."""

import inspect
import json
import os
import signal

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch.distributed.checkpoint._consolidate_hf_safetensors import consolidate_safetensors_files
from torch.distributed.checkpoint.state_dict_loader import _load_state_dict_from_keys

from compatpatch.patches.checkpoint._hf import storage as ours
from compatpatch.patches.checks import on_ranks
from compatpatch.testing import ChildFailed, run_isolated

INDEX = "model.safetensors.index.json"
FIRST, SECOND = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
TWO_FILES = {"a": 1, "b": 2}
IS_OURS = dcp.HuggingFaceStorageWriter is ours.HuggingFaceStorageWriter
either = pytest.mark.parametrize("hf", [dcp] if IS_OURS else [dcp, ours], ids=lambda hf: hf.__name__.split(".")[0])


def pair(value):
    return {"a": torch.full((2, 3), float(value)), "b": torch.full((4,), float(value))}


def save(hf, folder, state, *args, planner=None, **options):
    dcp.save(state, storage_writer=hf.HuggingFaceStorageWriter(str(folder), *args, **options), planner=planner)


def load(hf, folder, state, **options):
    dcp.load(state, storage_reader=hf.HuggingFaceStorageReader(str(folder), **options))
    return state


def fails(match):
    return pytest.raises(dcp.CheckpointException, match=match)


def bits(tensor):
    return tensor.dtype, tensor.shape, tensor.reshape(-1).view(torch.uint8).tolist()


def test_every_dtype_interchanges_with_the_safetensors_library(tmp_path):
    names = "bool uint8 int8 int16 int32 int64 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64"
    dtypes = [getattr(torch, name) for name in f"{names} float8_e4m3fn float8_e5m2".split()]
    state = {str(dtype): (torch.rand(3, 5) * 100).to(dtype) for dtype in dtypes}
    state.update({"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3), 'ünï "quoted"': torch.tensor([torch.nan])})
    expected = {name: bits(tensor) for name, tensor in state.items()}

    save(ours, tmp_path / "ours", state)
    file = tmp_path / "ours" / "model-00001-of-00001.safetensors"
    assert {name: bits(tensor) for name, tensor in load_file(file).items()} == expected
    with safe_open(file, "pt") as opened:
        assert opened.metadata()["format"] == "pt"  # transformers asks for it
    assert json.loads((file.parent / INDEX).read_text()) == {
        "metadata": {"total_size": sum(tensor.nbytes for tensor in state.values())},
        "weight_map": dict.fromkeys(state, file.name),
    }

    save_file(state, tmp_path / "model.safetensors")
    loaded = _load_state_dict_from_keys(storage_reader=ours.HuggingFaceStorageReader(tmp_path, thread_count=3))
    assert {name: bits(tensor) for name, tensor in loaded.items()} == expected


def test_views_ties_and_nested_names_are_saved_by_value(tmp_path):
    weight = torch.nn.Parameter(torch.randn(4, 6))
    state = {"tied": weight, "twin": weight, "t": weight.t(), "step": weight[1:, ::2], "conj": (weight * 1j).conj()}
    save(ours, tmp_path, {"model": state}, thread_count=2)
    with torch.inference_mode():
        blank = {name: torch.zeros_like(tensor) for name, tensor in state.items()}
        blank["tied"] = blank["tied"].double()
        load(ours, tmp_path, {"model": blank}, thread_count=2)
    torch.testing.assert_close(blank, state, check_dtype=False, rtol=0, atol=0)


def test_a_tensor_of_many_pages_loads_wherever_it_starts(tmp_path):
    state = {"a": torch.randn(3, 1001), "b": torch.randn(5, 1003)}
    save(ours, tmp_path, state, TWO_FILES)
    data = (tmp_path / SECOND).read_bytes()
    length = int.from_bytes(data[:8], "little")
    unaligned = (length + 1).to_bytes(8, "little") + data[8 : 8 + length] + b" " + data[8 + length :]
    (tmp_path / SECOND).write_bytes(unaligned)  # as torch's consolidation leaves it
    for folder in (tmp_path, tmp_path / "one-file"):
        torch.testing.assert_close(load(ours, folder, {k: t * 0 for k, t in state.items()}), state, rtol=0, atol=0)
        save(ours, tmp_path / "one-file", state)


@pytest.mark.skipif(not hasattr(dcp.SavePlanner, "_cached_metadata"), reason="plans are cached from torch 2.8")
def test_a_cached_plan_saves_the_new_values(tmp_path):
    for value in (1, 2):
        save(
            ours, tmp_path, pair(value), save_distributed=True, planner=dcp.DefaultSavePlanner(enable_plan_caching=True)
        )
        torch.testing.assert_close(load(ours, tmp_path, pair(0)), pair(value))


def test_a_path_may_be_a_url_or_hold_wildcards(tmp_path):
    for path in ("memory://checkpoints/one", tmp_path / "run [1]*"):
        save(ours, path, pair(1), TWO_FILES, save_distributed=True, enable_consolidation=True)
        torch.testing.assert_close(load(ours, path, pair(0)), pair(1))


def test_checkpoint_id_moves_the_shards_and_their_consolidation(tmp_path):
    writer = ours.HuggingFaceStorageWriter(tmp_path / "unused", save_distributed=True, enable_consolidation=True)
    dcp.async_save(pair(1), storage_writer=writer, checkpoint_id=tmp_path / "step").result()
    assert os.listdir(tmp_path) == ["step"]
    assert sorted(os.listdir(tmp_path / "step")) == ["model-00001-of-00001.safetensors", INDEX, "sharded"]


def test_the_interfaces_of_2_7_and_2_8_work_and_stay_out_of_the_signature(tmp_path):
    from torch.distributed.checkpoint import _hf_utils

    dcp.save(pair(1), storage_writer=dcp.HuggingFaceStorageWriter(str(tmp_path), None, None, True))
    assert (
        os.listdir(tmp_path) == [_hf_utils._gen_file_name(1, 1, 1)] == ["shard-00001-model-00001-of-00001.safetensors"]
    )
    with open(tmp_path / os.listdir(tmp_path)[0], "rb") as file:
        header, data_start = _hf_utils._get_safetensors_file_metadata(file)
        assert len(file.read()) == 40 == file.tell() - data_start
    assert _hf_utils._get_dcp_custom_metadata(header)["a"] == {_hf_utils.SAVED_OFFSETS_KEY: [0, 0]}
    assert _hf_utils._get_dtype(header["a"][_hf_utils.DTYPE_KEY]) == torch.float32

    save(dcp, tmp_path, pair(2), token=None, save_sharded=True)
    torch.testing.assert_close(load(dcp, tmp_path, pair(0), token=None), pair(2))
    assert not {"token", "save_sharded"} & set(inspect.signature(dcp.HuggingFaceStorageWriter).parameters)
    if not IS_OURS:
        with pytest.raises(NotImplementedError, match=r"no 'token'\. torch 2\.8"):
            dcp.HuggingFaceStorageReader(str(tmp_path), token="secret")
    if not torch.__version__.startswith("2.7."):
        assert dcp._HuggingFaceStorageWriter is dcp.HuggingFaceStorageWriter


@either
def test_a_subclass_can_take_over_each_read(hf, tmp_path):
    class Doubling(hf.HuggingFaceStorageReader):
        def _process_read_request(self, f, req, planner):
            planner.resolve_tensor(req).copy_(f.get_tensor(req.storage_index.fqn) * 2)

    save(hf, tmp_path, pair(1), TWO_FILES)
    dcp.load(loaded := pair(0), storage_reader=Doubling(str(tmp_path)))
    torch.testing.assert_close(loaded, pair(2))


@either
def test_bad_input_is_named_and_leaves_the_checkpoint_as_it_was(hf, tmp_path):
    save(hf, tmp_path, pair(1))
    with fails("only tensors, and 'step' is not one"):
        save(hf, tmp_path, {**pair(2), "step": 3})
    with fails("no file for 'b'"):
        save(hf, tmp_path, pair(2), {"a": 1})
    with fails("Size mismatch"):
        load(hf, tmp_path, {"b": torch.zeros(5)})
    with fails("is not a folder"):
        load(hf, tmp_path / "absent", pair(0))
    with fails(r"cannot hold 'c', a torch\.strided tensor of torch\.complex128"):
        save(ours, tmp_path, {"c": torch.ones(1, dtype=torch.complex128)})
    with fails("gives 'a' the file '1'"):
        save(ours, tmp_path, pair(2), {"a": "1", "b": 2})
    torch.testing.assert_close(load(hf, tmp_path, pair(0)), pair(1))


def with_header(data, **changes):
    length = int.from_bytes(data[:8], "little")
    header = json.loads(data[8 : 8 + length])
    for name, fields in changes.items():
        header[name].update(fields)
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data[8 + length :]


@either
def test_a_damaged_file_is_named_with_its_fault(hf, tmp_path):
    save(hf, tmp_path, pair(1), TWO_FILES)
    whole = (tmp_path / SECOND).read_bytes()
    damages = [
        (b"", "0 bytes hold no whole safetensors header"),
        (whole[:20], "no whole safetensors header"),
        (b"\xff" * 64, "no whole safetensors header"),
        (whole[:-1], f"has {len(whole) - 1} bytes where its header describes {len(whole)}"),
        (whole + b"\0", "bytes where its header describes"),
        (whole[:8] + b"\xfe" + whole[9:], "not a JSON object"),
        (b"version 1\noid sha256:0\n", "git lfs pull"),
        (with_header(whole, b={"shape": [5]}), "do not fit F32 of shape"),
        (with_header(whole, b={"shape": [-4]}), "no valid dtype, shape and data_offsets for 'b'"),
        (with_header(whole, b={"data_offsets": [4, 20]}), "does not start where"),
        (with_header(whole, __metadata__={"DCP_SHARDING_INFO": '{"x": 1}'}), "where its shards lie"),
    ]
    for data, fault in damages:
        (tmp_path / SECOND).write_bytes(data)
        with fails(f"{SECOND} is damaged: .*{fault}"):
            load(hf, tmp_path, pair(0))


def test_the_index_chooses_among_copies_and_shows_what_is_missing(tmp_path):
    save(ours, tmp_path, pair(1), TWO_FILES)
    save_file(pair(9), tmp_path / "model.safetensors")
    (tmp_path / "._model.safetensors").write_bytes(b"from macOS")
    index = (tmp_path / INDEX).read_text()
    (tmp_path / INDEX).write_bytes(index.replace("\n", "\r\n").encode("utf-8-sig"))
    torch.testing.assert_close(load(ours, tmp_path, pair(0)), pair(1))

    reader = ours.HuggingFaceStorageReader(tmp_path)
    (tmp_path / INDEX).write_text(index[:-9])
    with pytest.raises(ValueError, match=f"{INDEX} is damaged"):
        reader.read_metadata()
    (tmp_path / INDEX).unlink()
    with pytest.raises(ValueError, match="mixes several checkpoints: its files disagree on 'a'"):
        reader.read_metadata()
    (tmp_path / INDEX).write_text(index)
    (tmp_path / SECOND).unlink()
    with pytest.raises(ValueError, match=f"{SECOND}, named in {INDEX}, is missing"):
        reader.read_metadata()


@either
def test_a_model_can_be_saved_in_several_calls(hf, tmp_path):
    for name, value in pair(1).items():
        save(hf, tmp_path, {name: value}, {name: TWO_FILES[name]})
    torch.testing.assert_close(load(hf, tmp_path, pair(0)), pair(1))
    save(hf, tmp_path, pair(2))
    assert sorted(os.listdir(tmp_path)) == ["model-00001-of-00001.safetensors", INDEX]


@either
def test_saving_part_of_a_model_over_it_deletes_no_other_tensor(hf, tmp_path):
    for value in (1, 2):
        save_file(pair(value), tmp_path / FIRST)
        with pytest.warns(UserWarning, match=f"hold tensors that this one lacks.*{FIRST}.superseded-{value}"):
            save(hf, tmp_path, {"a": pair(9)["a"]})
    for value in (1, 2):
        torch.testing.assert_close(load_file(tmp_path / f"{FIRST}.superseded-{value}"), pair(value))
    assert load(hf, tmp_path, {"a": pair(0)["a"]})["a"].unique().tolist() == [9]


@either
def test_the_index_goes_only_when_a_save_makes_it_wrong(hf, tmp_path):
    save(hf, tmp_path, pair(1), TWO_FILES)
    index = (tmp_path / INDEX).read_text()
    save(hf, tmp_path, {"adapter": torch.ones(1)}, save_distributed=True)
    assert (tmp_path / INDEX).read_text() == index
    save(hf, tmp_path, {**pair(2), "adapter": torch.ones(1)}, save_distributed=True)
    assert os.listdir(tmp_path) == ["shard-00001-model-00001-of-00001.safetensors"]


def die_at_step(steps, folder, action):
    """Run `action`, and be killed on coming to change a file in `folder` for the time after `steps`."""
    import sys

    def count(event, args):
        nonlocal steps
        changes = event in ("os.rename", "os.remove") or (event == "open" and "w" in str(args[1]))
        if changes and str(args[0]).startswith(str(folder)):
            steps -= 1
            if steps < 0:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)
    action()


@pytest.mark.parametrize("write", ["save", "consolidate"])
def test_a_write_killed_at_any_step_leaves_the_old_checkpoint_or_an_error(write, tmp_path):
    save(ours, tmp_path / "shards", pair(2), save_distributed=True)
    folder, outcomes = tmp_path / "checkpoint", []
    actions = {
        "save": lambda: save(dcp, folder, pair(2), TWO_FILES),
        "consolidate": lambda: consolidate_safetensors_files(str(tmp_path / "shards"), str(folder), TWO_FILES),
    }
    for steps in range(20):
        save(dcp, folder, pair(1), TWO_FILES)  # also mends what the last round left
        try:
            run_isolated([lambda steps=steps: die_at_step(steps, folder, actions[write])])
            break
        except ChildFailed as death:
            assert "killed by signal 9" in str(death)
        try:
            outcomes.append(torch.cat([t.flatten() for t in load(dcp, folder, pair(0)).values()]).unique().tolist())
        except dcp.CheckpointException as error:
            assert "interrupted" in str(error)
            outcomes.append("error")
    assert outcomes[0] == [1] and "error" in outcomes
    assert all(outcome in ([1], [2], "error") for outcome in outcomes), outcomes
    torch.testing.assert_close(load(dcp, folder, pair(0)), pair(2))
    assert sorted(os.listdir(folder)) == [FIRST, SECOND, INDEX]


@on_ranks(2)
def test_when_one_rank_fails_all_raise_and_nothing_looks_whole(mesh, tmp_path):
    class FailingOnRankOne(dcp.DefaultSavePlanner):
        def resolve_data(self, item):
            if dist.get_rank() == 1:
                raise OSError("No space left on device")
            return super().resolve_data(item)

    for number, hf in enumerate((dcp, ours)):
        folder = tmp_path / str(number)
        with fails("No space left"):
            save(hf, folder, pair(1), save_distributed=True, planner=FailingOnRankOne())
        with fails("interrupted"):
            load(hf, folder, pair(0))
        with pytest.raises(ValueError, match="interrupted"):
            consolidate_safetensors_files(str(folder), str(tmp_path / "whole"), TWO_FILES)
        dist.barrier()

    save(ours, folder, pair(1), save_distributed=True)
    with fails("No space left"):
        save(ours, folder, pair(2), save_distributed=True, planner=FailingOnRankOne())
    torch.testing.assert_close(load(ours, folder, pair(0)), pair(1))
