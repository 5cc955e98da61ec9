import contextlib
import contextvars
import copy
import dataclasses
import functools
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy
import torch
import torch._dynamo
import torch.distributed._functional_collectives as functional
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.distributed._tensor import DTensor, Replicate, Shard
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

from . import Calls, alone, batch, first_of, sharded, shows, shows_with_flex, traced, whole


def doubling(backward):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, gradient):
            return backward(gradient)

    return Double


@shows("Compiling DTensors of changing shapes")
def _():
    mesh = first_of(2)
    gather = whole(lambda x: x.redistribute(mesh, [Replicate()]).view(-1) * 2)
    gather(sharded(mesh, 4, 4))
    gather(sharded(mesh, 6, 8))


@shows("A compiled backward pass gets a gradient that is still being communicated")
def _():
    whole(torch.sin)(batch()).backward(functional.all_reduce(torch.ones(2, 4), "sum", first_of(2)))


@shows("A mesh's methods under the compiler")
def _():
    mesh = first_of(2)
    whole(lambda x: x + mesh.get_local_rank())(batch())


@shows("Values of tensors in a whole graph")
def _():
    whole(lambda x: x * x.sum().item())(torch.ones(2))


@shows("Shapes that depend on values in a whole graph")
def _():
    whole(lambda x: x[x > 0])(torch.ones(2))


@shows("A generator as a context manager under the compiler")
def _():
    @contextlib.contextmanager
    def nothing():
        yield

    def double(x):
        with nothing():
            return x * 2

    whole(double)(batch())


@shows("Compiling an assignment of another dtype to `.data`")
def _():
    def halve(x):
        x.data = x.data.half()
        return x * 2

    torch.compile(halve, backend="aot_eager")(torch.ones(2))


@shows("The truth value of a compiled module")
def _():
    bool(whole(nn.Linear(2, 2)))


@dataclasses.dataclass
class Held:
    x: torch.Tensor


VARIABLE = contextvars.ContextVar("variable", default=1)


UNTRACED = {
    "`set.symmetric_difference`, which einops calls,": lambda x: x + len(set.symmetric_difference({1}, {2})),
    "`hasattr` of a computed tensor": lambda x: x + hasattr(x * 2, "shard_size"),
    "`dataclasses.replace`": lambda x: dataclasses.replace(Held(x), x=x + 1).x,
    "`copy.deepcopy` of a dict or a list": lambda x: x + copy.deepcopy({"a": 1})["a"] + copy.deepcopy([1])[0],
    "`requires_grad_()` of a computed tensor": lambda x: (x.detach() + 1).requires_grad_().sum().detach(),
    "`torch.amp.is_autocast_available`": lambda x: x + torch.amp.is_autocast_available("cpu"),
    "Comparing `data_ptr()`": lambda x: x + (x.data_ptr() == x.data_ptr()),
    "`|` of dicts": lambda x: x + len({"a": 1} | {"b": x}),
    "`ContextVar.get`": lambda x: x + VARIABLE.get(),
    "`X | Y` of types": lambda x: x + isinstance(x, int | torch.Tensor),
}


def trace(function):
    traced(function)(batch())


for thing, function in UNTRACED.items():
    shows(f"{thing} in a whole graph")(functools.partial(trace, function))


@shows("A slice whose bound is a tensor in a whole graph")
def _():
    traced(lambda x, n: x[:, :n] + 1)(batch(), torch.tensor(2))


@shows("`bincount` or `unique_consecutive` in a whole graph")
def _():
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        traced(lambda x: (x.bincount(), x.unique_consecutive()))(torch.tensor([1, 2]))


@shows_with_flex("`create_block_mask` of a local function in a whole graph")
def _(flex, x):
    # torch 2.5 fails in other words.
    with contextlib.suppress(torch._dynamo.exc.InternalTorchDynamoError):
        traced(lambda: flex.create_block_mask(lambda b, h, q, k: q >= k, 1, 1, 128, 128, device="cpu").kv_indices)()


@shows("A gradient's `is_contiguous()` in a custom backward pass in a whole graph")
def _():
    double = doubling(lambda gradient: gradient * 2 if gradient.is_contiguous() else gradient.contiguous() * 2)
    traced(lambda x: double.apply(x))(batch())


@shows("A compiled checkpoint that returns more than tensors")
def _():
    # torch 2.9 fails in other words.
    with contextlib.suppress(torch._dynamo.exc.InternalTorchDynamoError):
        traced(lambda x: checkpoint(lambda x: Held(x.sin()), x, use_reentrant=False).x)(batch())


@shows("Compiling a slice whose bound comes from a tensor's values")
def _():
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        whole(lambda x, n: x[: n.item()] + 1)(batch(), torch.tensor(1))


@shows("Compiling an index that comes from a tensor's values")
def _():
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        whole(lambda x, n: x[n.item()] + 1)(batch(), torch.tensor(1))


@shows("Compiling `sdpa_kernel` with two keywords")
def _():
    def attend(x):
        with sdpa_kernel(backends=[SDPBackend.MATH], set_priority=True):
            return x + 1

    with contextlib.suppress(torch._dynamo.exc.Unsupported):
        traced(attend)(batch())


@shows("A compiled backward pass that changes its gradient in place")
def _():
    double = doubling(lambda gradient: gradient.mul_(2))
    whole(lambda x: double.apply(x))(batch()).backward(torch.ones(2, 4))


@shows("Compiled DDP with checkpoints or flex_attention")
def _():
    class Checkpointed(nn.Linear):
        def forward(self, x):
            return checkpoint(torch.sin, nn.functional.linear(x, self.weight), use_reentrant=False)

    alone()
    torch.compile(nn.parallel.DistributedDataParallel(Checkpointed(4, 4)), backend="aot_eager")(batch())


def pending():
    mesh = first_of(2)
    shard = DTensor.from_local(batch(), mesh, [Shard(0)], run_check=False)
    return shard.redistribute(mesh, [Replicate()], async_op=True).to_local()


@shows("A compiled function returns a view of a tensor that is still being communicated")
def _():
    view = whole(lambda x: x.view(16))(pending())
    if view.requires_grad:
        view.backward(torch.ones(16))


@shows("Moving a compiled module whose parameters are tensor subclasses")
def _():
    layer = nn.Linear(4, 4, bias=False)
    layer.weight = nn.Parameter(TwoTensor(torch.ones(4, 4), torch.ones(4, 4)))
    whole(layer)(batch())
    layer.double()


@shows("A compiled function runs while another thread compiles")
def _():
    ready, x = traced(lambda x: x + 1), batch()
    ready(x)

    def meanwhile(traced):
        ThreadPoolExecutor(1).submit(ready, x).result(60)
        return traced

    def backend(graph, inputs):
        torch.fx.symbolic_trace(meanwhile)
        return graph

    torch.compile(lambda x: x * 2, backend=backend)(x)


@shows("CUDA graphs in another thread")
def _():
    from torch._inductor import cudagraph_trees

    ThreadPoolExecutor(1).submit(cudagraph_trees.get_container, 0).result()


@shows_with_flex("flex_attention under selective checkpointing")
def _(flex, x):
    policy = functools.partial(torch.utils.checkpoint.create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])

    def block(y):
        return flex.flex_attention(x, x, x).sum() * y

    whole(lambda y: checkpoint(block, y, use_reentrant=False, context_fn=policy))(batch())


@shows_with_flex("flex_attention under autocast")
def _(flex, x):
    with torch.autocast("cpu"):
        flex.flex_attention(x, x, x.bfloat16())


@shows_with_flex("A BlockMask whose length is no multiple of its blocks")
def _(flex, x):
    documents = torch.zeros(100)
    flex.create_block_mask(lambda b, h, q, k: documents[q] == documents[k], 1, 1, 100, 100, device="cpu")


@shows("Compiling a grouped product in float32")
def _():
    if hasattr(torch, "_grouped_mm"):
        arguments = torch.ones(16, 16), torch.ones(2, 16, 16), torch.tensor([8, 16]).int()
        traced(lambda a, b, offsets: torch._grouped_mm(a, b, offsets))(*arguments)


@shows("Compiling torch.mm(out_dtype=)")
def _():
    if "dtype" in torch.ops.aten.mm.overloads():
        with FakeTensorMode():
            torch.mm(torch.ones(2, 2).half(), torch.ones(2, 2).half(), out_dtype=torch.float32)


@shows("Compiling a change in place of a strided tensor subclass")
def _():
    whole(lambda x: x.add_(1))(TwoTensor(torch.ones(4, 2).T, torch.ones(4, 2).T))


@shows("Inductor's templates in an East Asian or ASCII locale")
def _():
    from torch._inductor import utils

    korean = functools.partial(open, encoding="cp949")
    templates = Path(utils.__file__).parent / "kernel/templates" if hasattr(utils, "load_template") else None
    with mock.patch("builtins.open", korean), contextlib.suppress(FileNotFoundError):
        templates and utils.load_template("cutedsl_mm_grouped", templates)


@shows("The compiler's error is sent to another process")
def _():
    if torch.__version__ < "2.7":  # later ones hold a frame, and before 2.13 cannot be pickled at all
        pickle.loads(pickle.dumps(torch._dynamo.exc.BackendCompilerFailed(print, ValueError())))


@shows("TransformerEncoder's fast path in a whole graph")
def _():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1).eval()
    with torch.no_grad():
        torch.compile(encoder, backend="aot_eager", fullgraph=True, dynamic=True)(torch.ones(2, 3, 8))


@shows("Compiling a module's `parameters()` without inlining")
def _():
    with torch._dynamo.config.patch(inline_inbuilt_nn_modules=False):
        traced(Calls(lambda self, x: x.to(next(self.a.parameters()).dtype) + 1))(torch.ones(2))


@shows("Compiling an operator that changes an argument and takes float8_e8m0fnu")
def _():
    @torch.library.custom_op("refusals::scale", mutates_args=["out"])
    def scale(out: torch.Tensor, scales: torch.Tensor) -> None:
        out.fill_(1)

    if torch.__version__ >= "2.8":
        scales = torch.ones(4, dtype=torch.uint8).view(torch.float8_e8m0fnu)
        torch.compile(lambda out: scale(out, scales), fullgraph=True)(torch.ones(4))


@shows("`hasattr` of a dict in a whole graph")
def _():
    traced(lambda x, options: x + hasattr(options, "to"))(torch.ones(2), {"a": 1})


@shows("An object with its own `__getattribute__` in a whole graph")
def _():
    class Config:
        def __init__(self):
            self.size = 2

        def __getattribute__(self, name):
            return super().__getattribute__(name)

    traced(lambda x, config: x + config.size)(torch.ones(2), Config())


@shows("`int` of a NumPy result in a whole graph")
def _():
    traced(lambda x: x * (3 // int(numpy.ceil(19 / 5))))(torch.ones(2))


@shows("A subclass of Parameter in a whole graph")
def _():
    class Packed(nn.Parameter):
        pass

    layer = nn.Linear(4, 4)
    layer.weight = Packed(torch.ones(4, 4))
    traced(layer)(torch.ones(4))


@shows("Compiling a view of a tensor subclass, made with a size of -1")
def _():
    view = TwoTensor(torch.ones(4, 4), torch.ones(4, 4)).view(-1)
    torch.compile(lambda x: x + 1, backend="aot_eager", dynamic=True)(view)


@shows("Turning on compiled autograd during a backward pass")
def _():
    from torch._dynamo import compiled_autograd

    def hook(gradient):
        with (getattr(compiled_autograd, "_enable", None) or compiled_autograd.enable)(lambda graph: graph):
            pass

    x = torch.ones(2, requires_grad=True)
    x.register_hook(hook)
    x.sum().backward()


@shows("Exporting a function that uses `vmap`")
def _():
    def pick(self, x):
        with torch._dynamo._trace_wrapped_higher_order_op.TransformGetItemToIndex():
            return torch.vmap(torch.vmap(lambda b, k: x[b, k], (None, 0)), (0, None))(torch.arange(2), torch.arange(3))

    if torch.__version__ >= "2.6":  # earlier releases fail in other words
        torch.export.export(Calls(pick), (torch.ones(2, 4),), strict=False)
