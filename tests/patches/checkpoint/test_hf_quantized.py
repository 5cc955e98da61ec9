import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.quantized_hf_storage import QuantizedHuggingFaceStorageReader
from torch.distributed.tensor import Shard, distribute_tensor

from compatpatch.patches.checkpoint._hf import quantized as ours
from compatpatch.patches.checks import on_ranks

BLOCK = 4


def fp4(code):
    """E2M1: a sign, two bits of exponent, one of mantissa."""
    exponent, mantissa = code >> 1 & 3, code & 1
    return (-1) ** (code >> 3) * (2 ** (exponent - 1) * (1 + mantissa / 2) if exponent else mantissa / 2)


def mxfp4(*shape):
    blocks = torch.randint(256, (*shape, 16), dtype=torch.uint8)
    scales = torch.randint(120, 134, shape, dtype=torch.uint8)
    values = [
        fp4(code) * 2.0 ** (scale - 127)
        for group, scale in zip(blocks.view(-1, 16).tolist(), scales.flatten().tolist())
        for byte in group
        for code in (byte % 16, byte // 16)
    ]
    return blocks, scales, torch.tensor(values).view(*shape[:-1], -1)


def write(folder):
    weight, factors = torch.randn(10, 7).to(torch.float8_e4m3fn), torch.rand(3, 2) + 1
    blocks, scales, experts = mxfp4(2, 3, 3)
    packed, packed_scales, unpacked = mxfp4(5, 3)
    plain = {"norm.weight": torch.randn(3, 3)}
    weights = {"fc.weight": weight, "up_blocks": blocks, "down.weight_packed": packed.flatten(1), **plain}
    scaling = {"fc.weight_scale_inv": factors, "up_scales": scales, "down.weight_scale": packed_scales}
    writer = dcp.HuggingFaceStorageWriter(str(folder), {**dict.fromkeys(weights, 1), **dict.fromkeys(scaling, 2)})
    dcp.save({**weights, **scaling}, storage_writer=writer)
    scaled = weight.float() * torch.kron(factors, torch.ones(BLOCK, BLOCK))[:10, :7]
    return {"fc.weight": scaled, "up_blocks": experts, "down.weight_packed": unpacked, **plain}


def test_shards_that_cut_through_blocks_get_their_real_values(tmp_path):
    expected = write(tmp_path)

    @on_ranks(2)
    def load(mesh):
        for reader in (QuantizedHuggingFaceStorageReader, ours.QuantizedHuggingFaceStorageReader):
            for dim in (0, -1):
                state = {k: distribute_tensor(t * 0, mesh, [Shard(dim % t.ndim)]) for k, t in expected.items()}
                dcp.load(state, storage_reader=reader(str(tmp_path), thread_count=2, block_size=BLOCK))
                torch.testing.assert_close({k: t.full_tensor() for k, t in state.items()}, expected, rtol=0, atol=0)

    load()


def test_values_are_rounded_to_the_target_dtype(tmp_path):
    expected, state = write(tmp_path)["fc.weight"], {"fc.weight": torch.zeros(10, 7)}
    dcp.load(state, storage_reader=QuantizedHuggingFaceStorageReader(str(tmp_path), 1, torch.bfloat16, BLOCK))
    assert torch.equal(state["fc.weight"], expected.bfloat16().float()) and not torch.equal(
        state["fc.weight"], expected
    )


def test_a_wrong_block_size_is_an_error(tmp_path):
    write(tmp_path)
    with pytest.raises(
        dcp.CheckpointException, match=r"cannot scale 'fc\.weight' of shape \[10, 7\] with block_size=128"
    ):
        dcp.load({"fc.weight": torch.zeros(10, 7)}, storage_reader=ours.QuantizedHuggingFaceStorageReader(tmp_path))
