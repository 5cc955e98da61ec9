import pickle

import pytest
import torch
import torch.nn.functional as F
from torch.backends.cuda import flash_sdp_enabled, math_sdp_enabled
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

import compatpatch
from compatpatch.patches.checks import on_ranks


def where_active(patch_id):
    state = {status.id: status.state for status in compatpatch.status()}[patch_id]
    return pytest.mark.skipif(state is not compatpatch.State.ACTIVE, reason=f"{patch_id} is {state}")


def grouped(query, key, value, **options):
    return F.scaled_dot_product_attention(query, key, value, enable_gqa=True, **options)


def repeated(query, key, value, **options):
    return F.scaled_dot_product_attention(query, key[:, [0, 0, 1, 1]], value[:, [0, 0, 1, 1]], **options)


def inputs():
    torch.manual_seed(0)
    return [torch.randn(2, heads, 5, 8, requires_grad=True) for heads in (4, 2, 2)]


@where_active("attention.grouped-queries")
class TestGroupedQueries:
    def test_values_and_gradients(self):
        tensors = inputs()
        compiled = torch.compile(grouped, backend="aot_eager", fullgraph=True)
        for options in ({}, {"is_causal": True, "scale": 0.3}, {"attn_mask": torch.randn(4, 5, 5)}):
            expected = repeated(*tensors, **options)
            gradients = torch.autograd.grad(expected.square().sum(), tensors)
            for attend in (grouped, compiled):
                result = attend(*tensors, **options)
                assert_close((result, torch.autograd.grad(result.square().sum(), tensors)), (expected, gradients))

    def test_heads_that_do_not_divide(self):
        with pytest.raises(RuntimeError, match="3 heads of key and value must divide the 4"):
            grouped(torch.ones(1, 4, 2, 8), torch.ones(1, 3, 2, 8), torch.ones(1, 3, 2, 8))

    def test_what_knows_the_function_by_identity_still_does(self):
        from torch.nn.attention.bias import causal_lower_right

        tensors = inputs()
        expected = repeated(*tensors)
        assert_close(grouped(*tensors, attn_mask=causal_lower_right(5, 5)), repeated(*tensors, is_causal=True))
        assert_close(torch.fx.symbolic_trace(lambda q, k, v: grouped(q, k, v))(*tensors), expected)
        with torch.device("cpu"):
            assert_close(grouped(*tensors), expected)
        assert pickle.loads(pickle.dumps(F.scaled_dot_product_attention)) is F.scaled_dot_product_attention

        def plain(x):
            return F.scaled_dot_product_attention(x, x, x, is_causal=True)

        assert_close(torch.jit.script(plain)(tensors[0]), plain(tensors[0]))

    def test_compiling_before_the_patch_and_after_its_revert(self):
        def compile_afresh(function, *tensors):
            torch._dynamo.reset()
            return torch.compile(function, backend="eager", fullgraph=True)(*tensors)

        tensors = inputs()
        expected = compile_afresh(repeated, *tensors)
        compatpatch.revert("attention.grouped-queries")
        assert_close(compile_afresh(repeated, *tensors), expected)
        compatpatch.apply()
        assert_close(compile_afresh(grouped, *tensors), expected)

    @staticmethod
    @on_ranks(2)
    def test_heads_stay_sharded(mesh):
        from torch.distributed.tensor import Shard, distribute_tensor

        from compatpatch.patches.attention._heads import share_heads

        query, key, _ = (distribute_tensor(tensor.detach(), mesh, [Shard(1)]) for tensor in inputs())
        shared = share_heads(key, query, -3)
        assert shared.placements == (Shard(1),)
        assert_close(shared.full_tensor(), key.full_tensor()[:, [0, 0, 1, 1]])


def test_priority_enables_the_listed_kernels_and_restores_them():
    @sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION], set_priority=True)
    def fail():
        assert flash_sdp_enabled() and not math_sdp_enabled()
        raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert flash_sdp_enabled() and math_sdp_enabled()


@where_active("attention.compiled-kernel-choice")
class TestCompiledKernelChoice:
    def test_the_choice_reaches_the_graph_and_is_guarded(self):
        from torch._dynamo.backends.common import aot_autograd

        def attend(x, backend):
            with sdpa_kernel(backends=[backend], set_priority=True):
                return F.scaled_dot_product_attention(x, x, x)

        used_flash = []

        def record(graph, example_inputs):
            used_flash.append("flash" in graph.code)
            return graph

        x = torch.randn(1, 2, 4, 8)
        compiled = torch.compile(attend, backend=aot_autograd(fw_compiler=record), fullgraph=True)
        for backend in (SDPBackend.MATH, SDPBackend.FLASH_ATTENTION):
            assert_close(compiled(x, backend), attend(x, backend))
        assert used_flash == [False, True]
        assert flash_sdp_enabled() and math_sdp_enabled()

    def test_the_choice_holds_across_a_graph_break(self):
        seen = []
        look = torch.compiler.disable(lambda: seen.append(flash_sdp_enabled()))

        def attend(x):
            with sdpa_kernel(SDPBackend.MATH, True):
                x = x + 1
                look()
                x = x * 2
            look()
            return x

        assert torch.compile(attend, backend="eager")(torch.ones(())) == 4
        assert seen == [False, True]
