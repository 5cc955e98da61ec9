import copy
import math

import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.tensor import Shard, distribute_tensor
from torch.nn.utils import clip_grad_norm_, clip_grads_with_norm_, get_total_norm
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from compatpatch.patches.checks import on_ranks


def with_gradients(gradients):
    params = [nn.Parameter(torch.zeros_like(gradient)) for gradient in gradients]
    for param, gradient in zip(params, gradients):
        param.grad = gradient.clone()
    return params


@on_ranks(2)
def test_the_halves_of_clipping_make_the_whole(mesh):
    gradients = [torch.randn(5, 3), torch.randn(4)]
    for order, limit, foreach in [(2, 1, None), (1, 0.5, True), (math.inf, 0.1, False), (2, 100, True)]:
        expected = with_gradients(gradients)
        norm = clip_grad_norm_(expected, limit, order)
        for place in (lambda x: x, lambda x: distribute_tensor(x, mesh, [Shard(0)])):
            params = with_gradients([place(gradient) for gradient in gradients])
            total = get_total_norm((param.grad for param in params), order, foreach=foreach)
            total = getattr(total, "full_tensor", total.clone)()
            clip_grads_with_norm_(params, limit, total, foreach)
            assert_close(total, norm)
            for param, right in zip(params, expected):
                assert_close(getattr(param.grad, "full_tensor", param.grad.clone)(), right.grad)
    assert get_total_norm([]) == 0
    with pytest.raises(RuntimeError, match="non-finite"):
        get_total_norm(torch.tensor([math.nan]), error_if_nonfinite=True)


@pytest.mark.parametrize("options", [{}, {"early_stop": False}])
def test_a_checkpointed_block_runs_and_compiles_whole(options):
    block, x = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), torch.randn(2, 3)
    block(x).sum().backward()
    for prepare in (lambda model: model, lambda model: torch.compile(model, backend="aot_eager", fullgraph=True)):
        twin = copy.deepcopy(block)
        twin.zero_grad()
        prepare(checkpoint_wrapper(twin, **options))(x).sum().backward()
        assert_close(twin[0].weight.grad, block[0].weight.grad)


@pytest.mark.skipif(torch.__version__ >= (2, 9), reason="the keyword is checkpoint's own here")
def test_a_function_keeps_a_parameter_of_its_own():
    def function(x, early_stop):
        return x * early_stop

    assert checkpoint(function, torch.ones(()), use_reentrant=False, early_stop=3) == 3
