"""The wrong results that docs/operators.md lists, each as a call that shows it.

`python -m tools.opsweep.known --unpatched` tells which of them this torch gets wrong by itself.
"""

from __future__ import annotations

import argparse
import functools
import gc
import importlib
import warnings
from collections.abc import Callable
from typing import Any

import compatpatch
from compatpatch.patches.checks import on_ranks
from compatpatch.testing import ChildFailed


def cases() -> dict[str, tuple[Any, ...]]:
    """By name: a function, then its inputs, each a tensor and its placement."""
    import torch
    from torch.distributed.tensor import Partial, Replicate, Shard
    from torch.nn import functional as F

    generator = torch.Generator().manual_seed(0)
    R, P, S0, S1 = Replicate(), Partial(), Shard(0), Shard(1)

    def x(*shape: int, grad: bool = False) -> Any:
        return torch.randn(shape, generator=generator).requires_grad_(grad)

    def gradients(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *inputs: torch.autograd.grad(function(*inputs).square().sum(), inputs)

    def softmax_gradient(a: Any, b: Any) -> Any:
        return torch._softmax_backward_data(a, b, -1, torch.float32)

    def put(a: Any, index: Any, values: Any) -> Any:
        return a.index_put((index,), values)

    flags, labels = torch.tensor([True, True, True, False]), torch.tensor([0, -100, 1, 2])
    image = (x(2, 2, 4, 4, grad=True), R), (x(2, 2, 3, 3, grad=True), R), (x(2, grad=True), R)
    by_width = (x(2, 2, 4, 8, grad=True), Shard(3)), *image[1:]
    return {
        "partial: add a number": (lambda a: a + 1, (x(4), P)),
        "partial: add integers": (torch.add, (torch.tensor([1, 3]), P), (torch.tensor([1, 5]), R)),
        "partial: cast": (lambda a: (a.long(), a.bool()), (x(8), P)),
        "partial: sum to integers": (lambda a: a.sum(dtype=torch.int64), (torch.tensor([0.75, 1.5]), P)),
        "partial: cast of a maximum": (lambda a: a.amax(0).to(torch.uint8), (torch.tensor([[200], [257]]), S0)),
        "partial: norm of a maximum": (lambda a: a.amax(0).norm(torch.inf), (torch.tensor([[1.0, -9], [2, 3]]), S0)),
        "partial: max": (lambda a: (a.max(), a.min()), (x(4), P)),
        "partial: prod": (torch.prod, (x(4), P)),
        "partial: norm": (lambda a: (a.norm(), a.norm(1)), (x(4), P)),
        "partial: foreach norm": (lambda a: torch._foreach_norm([a]), (x(4), P)),
        "partial: arithmetic on a norm": (lambda a: (a.norm() + 1, a.norm() * -2), (x(4), S0)),
        "partial: bucketize": (torch.bucketize, (x(8), P), (torch.tensor([-1.0, 0, 1]), R)),
        "partial: pinv": (lambda a, b: torch.linalg.pinv(a, rtol=b), (x(3, 3), R), (torch.tensor(0.4), P)),
        "uneven: mean": (torch.mean, (x(3, 2), S0)),
        "uneven: loss": (F.mse_loss, (x(3, 2), S0), (x(3, 2), S0)),
        "uneven: reshape": (lambda a: a.reshape(-1), (x(3, 4), S0)),
        "uneven: softmax gradient": (softmax_gradient, (x(2, 5), S1), (x(2, 5), S1)),
        "empty: max": (lambda a: a.max(), (x(1, 3), S0)),
        "empty: gather": (lambda a: a[:, :0], (x(3, 2), S0)),
        "shards: nll_loss": (F.nll_loss, (x(4, 3), S0), (labels, S0)),
        "shards: loss gradient": (gradients(F.mse_loss), (x(4, grad=True), S0), (x(4, grad=True), S0)),
        "shards: max with indices": (lambda a: tuple(a.max(0)), (x(4, 8), S0)),
        "shards: argmax of a tie": (torch.argmax, (torch.tensor([[0, 1], [1, 0]]), S1)),
        "shards: index_put": (put, (x(4, 2), S0), (torch.tensor([3, 0]), R), (x(2, 2), S0)),
        "shards: sum over no dimensions": (lambda a: a.sum((), keepdim=True), (x(2, 4), S1)),
        "shards: select gradient": (lambda a: torch.ops.aten.select_backward(a, [4, 4], -1, 0), (x(4), S0)),
        "shards: all": (torch.all, (flags, S0)),
        "shards: stack": (lambda a, b: torch.stack([a, b], -1), (x(2, 4), S1), (x(2, 4), S1)),
        "shards: squeeze": (torch.squeeze, (x(2, 1, 3), S0)),
        "shards: t": (torch.t, (x(4), S0)),
        "partial: embedding": (
            lambda i, w: F.embedding(i, w).transpose(0, 1),
            (torch.arange(4).view(2, 2), R),
            (x(4, 3), S0),
        ),
        "shards: NaN in a maximum": (lambda a: a.amax(0), (torch.tensor([[1, torch.nan], [torch.nan, 1]]), S0)),
        "write: partial target": (lambda a: a.clamp_(min=0), (x(8), P)),
        "write: abs of a partial": (lambda a: a.abs_(), (x(8), P)),
        "write: squeeze": (lambda a: a.squeeze_(1).shape, (x(4, 1), S0)),
        "write: item": (lambda a: a.__setitem__(0, 1), (x(4, 2), S0)),
        "write: view": (lambda a: a[1:3].zero_(), (x(4, 2), S0)),
        "write: fill": (lambda a: a.fill_(1), (x(4), P)),
        "write: running statistics": (functools.partial(F.batch_norm, training=True), (x(4, 2), S1), *[(x(2), R)] * 2),
        "convolution": (functools.partial(F.conv2d, padding=1), (image[0][0], Shard(2)), *image[1:]),
        "convolution: gradient": (gradients(functools.partial(F.conv2d, padding=1)), *image),
        "convolution: gradient by width": (gradients(functools.partial(F.conv2d, padding=1)), *by_width),
        "cache: scalars": (lambda a: (a.pow(2), a.pow(3)), (x(4), P)),
        "cache: a number after a tensor": (lambda a, b: (a + b, a + 2.0), (x(4), P), (x().double(), R)),
        "cache: topk": (lambda a: (a.topk(2)[0].shape, a.topk(3)[0].shape), (x(4, 5), S0)),
        "cache: gather": (lambda a, i: (a.gather(0, i), a.gather(1, i)), (x(4, 4), R), (labels.abs()[None] % 4, S1)),
        "complex: conj": (lambda a: a.conj() * a, (torch.complex(x(4), x(4)), R)),
        "gloo: mean beside a shard": (lambda a, b: torch.maximum(b, a.mean(0)), (x(4, 4), S0), (x(4) - 9, S0)),
    }


@on_ranks(2)
def run(mesh: Any, *names: str) -> None:
    from compatpatch.patches.sharding._examples import agree

    warnings.simplefilter("ignore")
    known = cases()
    for name in names:
        function, *inputs = known[name]
        agree(function, mesh, *inputs)


def _warm_up() -> None:
    """Load once what every fork would load for itself."""
    import torch
    import torch.distributed.tensor

    importlib.import_module("compatpatch.patches.sharding._examples")
    with torch._subclasses.FakeTensorMode():
        (torch.ones(2) + 1).sum()
    torch.testing.assert_close(torch.ones(2), torch.ones(2))
    gc.freeze()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.opsweep.known", description=__doc__)
    parser.add_argument("--unpatched", action="store_true", help="measure torch as it is")
    compatpatch.apply(*([["dtensor.public-package"]] if parser.parse_args().unpatched else []))
    _warm_up()
    for name in cases():
        try:
            run(name)
        except ChildFailed as error:
            is_silent = "assert_close" in str(error)
            print(f"{name}\t{'wrong' if is_silent else 'raises'}", flush=True)
        else:
            print(f"{name}\tright", flush=True)


if __name__ == "__main__":
    main()
