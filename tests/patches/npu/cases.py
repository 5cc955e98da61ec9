"""Runs many cases on one set of ranks, which cost more to start than a case does to run."""

import contextlib

import pytest
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Partial, Replicate, Shard
from torch.utils._python_dispatch import TorchDispatchMode

from compatpatch.patches.npu._comparison import compare

from . import kernels  # noqa: F401

R, P = Replicate(), Partial()
S0, S1, S2, S3 = map(Shard, range(4))
npu = torch.ops.npu


def randn(*shape):
    return torch.randn(shape, requires_grad=True)


def grid():
    return init_device_mesh("cpu", (2, 2))


def takes(op, name):
    return any(argument.name == name for argument in op.default._schema.arguments)


@contextlib.contextmanager
def case(*label):
    try:
        yield
    except Exception as error:
        raise AssertionError(f"in case {label}: {error}") from error


class Collectives(TorchDispatchMode):
    """Lists the collectives that run inside it, by name."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if any(kind is not torch.Tensor and kind.__name__ == "DTensor" for kind in types):
            return NotImplemented  # lets DTensor go first, and then shows what it does
        if ("c10d" in op.namespace or op.namespace == "_dtensor") and not op.__name__.startswith(("wait", "_wrap")):
            self.names.append(op.__name__.partition(".")[0])
        return op(*args, **(kwargs or {}))


def agrees(mesh, function, *inputs):
    """Compare with one device, forward and backward. Return the placements of the first result."""
    with case(function.__name__, [(tuple(tensor.shape), placements) for tensor, placements in inputs]):
        return list(compare(mesh, function, *inputs)[0].placements)


def needs(name):
    return pytest.mark.skipif(not hasattr(npu, name), reason=f"no {name} in this torch_npu")
