import functools
import importlib
import random

import pytest
import torch
import torch_xla.debug.metrics as metrics
from torch.testing import assert_close
from torch_xla.experimental import custom_kernel

from compatpatch.patches.xla import _gmm

restored = pytest.mark.skipif(custom_kernel._histogram is not _gmm._histogram, reason="torch_xla has its own")
LOWEST, HIGHEST = -(2**31), 2**31 - 1


def int32(values):
    return torch.tensor(values, dtype=torch.int32)


@restored
def test_histogram_counts_on_the_device():
    values = [2, 0, 2, 7, -1, 3, LOWEST, HIGHEST, HIGHEST - 1, 2**24 + 1]
    ranges = [(0, 3), (-1, -1), (-3, 9), (20, 22), (HIGHEST - 2, HIGHEST), (LOWEST, LOWEST + 1), (2**24, 2**24 + 2)]
    for data in (int32(values), int32(values).view(2, 5), int32(2), int32([])):
        for low, high in ranges:
            metrics.clear_all()
            counts = custom_kernel._histogram(data.to("xla"), low, high)
            assert not metrics.executed_fallback_ops() and metrics.metric_data("ExecuteTime") is None
            expected = [data.flatten().tolist().count(value) for value in range(low, high + 1)]
            assert counts.device.type == "xla"
            assert_close(counts.cpu(), int32(expected))


@restored
def test_histogram_compiles():
    compiled = torch.compile(custom_kernel._histogram, backend="openxla", fullgraph=True)
    assert_close(compiled(int32([1, 1, 5, 0]).to("xla"), 0, 2).cpu(), int32([1, 2, 0]))


@restored
def test_bad_input_is_named():
    with pytest.raises(TypeError, match=r"int32, not torch\.int64"):
        custom_kernel._histogram(torch.tensor([1]), 0, 1)
    with pytest.raises(ValueError, match="3 to 2"):
        custom_kernel._histogram(int32([1]), 3, 2)
    with pytest.raises(ValueError, match="10 must be divisible"):
        custom_kernel._make_group_metadata(group_sizes=int32([10]), m=10, tm=4, visit_empty_groups=False)


def plan_by_walking(sizes, m, tm, visit_empty_groups):
    offsets = [sum(sizes[:group]) for group in range(len(sizes) + 1)]
    steps = []
    for group, size in enumerate(sizes):
        rows = range(offsets[group], offsets[group + 1]) if size else [min(offsets[group], m - 1)] * visit_empty_groups
        steps += [(group, tile) for tile in sorted({row // tm for row in rows})]
    padded = steps + [(len(sizes) - 1, m // tm - 1)] * (m // tm + len(sizes) - 1 - len(steps))
    return [offsets, [group for group, _ in padded], [tile for _, tile in padded], len(steps)]


@pytest.mark.parametrize("device", [pytest.param("cpu", marks=restored), "xla"])
def test_group_metadata_visits_each_tile_of_each_group(device):
    """Where torch_xla has its own, this holds the reference, and so the restored function, to the original."""
    generator = random.Random(0)
    for _ in range(100 if device == "cpu" else 4):
        cuts = [0, *sorted(generator.choice([0, 4, 8, 24, generator.randrange(24)]) for _ in range(4)), 24]
        sizes = [end - start for start, end in zip(cuts, cuts[1:])]
        for visit in (False, True):
            plan = custom_kernel._make_group_metadata(
                group_sizes=int32(sizes).to(device), m=24, tm=4, visit_empty_groups=visit
            )
            assert [part.tolist() for part in plan] == plan_by_walking(sizes, 24, 4, visit)
            assert {(part.dtype, part.device.type) for part in plan} == {(torch.int32, device)}
    assert not metrics.executed_fallback_ops()


@restored
def test_experts_train_through_the_pallas_kernels():
    megablox = importlib.import_module("jax.experimental.pallas.ops.tpu.megablox.gmm")
    for kernel in ("gmm", "tgmm"):  # without a TPU, Pallas interprets the kernels
        setattr(megablox, kernel, functools.partial(getattr(megablox, kernel), interpret=True))
    torch.manual_seed(0)
    experts = torch.tensor([0, 1, 3])[torch.randint(3, (256,))].sort().values  # expert 2 stays empty
    tokens, weights = torch.randn(256, 128).requires_grad_(), (torch.randn(4, 128, 128) / 11).requires_grad_()
    expected = torch.einsum("tk,tkn->tn", tokens, weights[experts])
    expected.square().sum().backward()

    on_xla = [tensor.detach().to("xla").requires_grad_() for tensor in (tokens, weights)]
    result = custom_kernel.GMM.apply(*on_xla, custom_kernel._histogram(experts.int().to("xla"), 0, 3), (128, 128, 128))
    result.square().sum().backward()
    assert_close(result.cpu(), expected, rtol=1e-3, atol=1e-3)
    assert_close([tensor.grad.cpu() for tensor in on_xla], [tokens.grad, weights.grad], rtol=1e-3, atol=1e-3)
