"""The cross-entropy loss and the AdamW step on DTensors against one device."""

import itertools

import pytest
import torch

from compatpatch.patches.checks import on_ranks
from compatpatch.patches.npu._comparison import spread

from .cases import S0, S1, Collectives, P, R, agrees, grid, npu, randn


def loss_with(**options):
    def loss(logits, target, weight=None):
        return npu.npu_cross_entropy_loss(logits, target, weight, **options)[:2]

    loss.__name__ = f"loss with {options}"
    return loss


def step_with(amsgrad=False, maximize=False):
    def step(grad, parameter, first, second, peak=None):
        state = [parameter, first, second]
        for power in (1, 2):  # the scalars differ from step to step
            scalars = 0.9**power, 0.99**power, 0.1 / power, 0.01, 0.9, 0.99, 1e-8
            returned = npu.npu_apply_adam_w(*scalars, grad, peak, amsgrad, maximize, out=state)
        return [*state, *returned, grad, *([peak] if amsgrad else [])]

    return step


@on_ranks(2)
def test_cross_entropy(mesh):
    targets = ([0, 4, 2, 1, 3, 3], [0, -100, -100, 1, 3, 3], [0, 4, 2, -100, -100, -100], [0, 4, 2, 1, 3])
    for reduction, target in itertools.product(("mean", "sum", "none"), targets):
        loss, inputs = loss_with(reduction=reduction), [(randn(len(target), 5), [S0]), (torch.tensor(target), [S0])]
        agrees(mesh, loss, *inputs)
        agrees(mesh, loss, *inputs, (torch.rand(5), [R]))
    target = torch.tensor([2, 2, 0, 1])
    for of_logits, of_target in ((R, R), (S1, R), (P, S0), (S0, R), (R, S0)):
        agrees(mesh, loss_with(ignore_index=2, label_smoothing=0.1), (randn(4, 5), [of_logits]), (target, [of_target]))


@on_ranks(2)
def test_cross_entropy_never_gathers_the_logits(mesh):
    for reduction, expected in (("mean", ["all_reduce"] * 2), ("sum", []), ("none", [])):
        logits, target = spread(mesh, randn(5, 4), [S0]), spread(mesh, torch.tensor([0, -100, 2, 1, 3]), [S0])
        upstream = spread(mesh, torch.ones(5 if reduction == "none" else 1), [R])
        with Collectives() as seen:
            (gradient,) = torch.autograd.grad(loss_with(reduction=reduction)(logits, target)[0], logits, upstream)
        assert (seen.names, gradient.placements) == (expected, (S0,))


@on_ranks(2)
def test_adam_w(mesh):
    def run(step, *placements, shape=(5, 4)):
        return agrees(mesh, step, *((torch.rand(shape), [placement]) for placement in placements))

    for of_grad, of_state in itertools.product((R, S0, S1, P), (R, S0)):
        assert run(step_with(), of_grad, of_state, of_state, of_state) == [of_state]
    assert run(step_with(), S0, S0, S0, S0, shape=(1, 4)) == [S0]  # one rank holds nothing
    assert run(step_with(maximize=True), P, R, S0, S1) == [R]
    assert run(step_with(), R, S1, R, S0) == [S1]
    for of_peak in (S0, R):
        assert run(step_with(amsgrad=True), S0, S0, S0, S0, of_peak) == [S0]


@on_ranks(2)
def test_adam_w_refuses_what_it_cannot_update_and_changes_nothing(mesh):
    grad, parameter, first = (spread(mesh, torch.ones(4), [S0]) for _ in range(3))
    with pytest.raises(ValueError, match="sharded or replicated"):
        step_with()(grad, parameter, first, spread(mesh, torch.ones(4), [P]))
    with pytest.raises(ValueError, match=r"cannot update shape \[6\]"):
        step_with()(grad, parameter, first, spread(mesh, torch.ones(6), [S0]))
    assert parameter.to_local().tolist() == first.to_local().tolist() == [1, 1]


@on_ranks(4)
def test_on_a_grid(world):
    mesh = grid()
    target = torch.tensor([0, -100, 2, 1, 3, -100, 1])
    for placements in ([S0, S0], [S0, S1]):
        agrees(mesh, loss_with(), (randn(7, 4), placements), (target, [S0, R]))
    state = [(torch.rand(5, 4), [R, S0]) for _ in range(3)]
    assert agrees(mesh, step_with(), (torch.rand(5, 4), [P, S0]), *state) == [R, S0]
