import contextlib
from typing import Optional

import torch
import torch._dynamo
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from . import batch, mlp, shows


def grouped(skipped):
    rows = torch.ones(256 + skipped, dtype=torch.bfloat16)[skipped:].view(16, 16)
    torch._grouped_mm(rows, rows.clone()[None].mT, offs=torch.tensor([16], dtype=torch.int32))


@shows("Named parameters for an optimiser")
def _():
    torch.optim.AdamW(mlp().named_parameters())


@shows("Indices of 32 bits")
def _():
    torch.ones(4).gather(0, torch.zeros(2).int())


@shows("Indexing float8 tensors on the CPU")
def _():
    torch.ones(2).to(torch.float8_e4m3fn)[torch.tensor([0])]


@shows("Autocast on MPS")
def _():
    torch.autocast("mps", enabled=False)


@shows("Activation checkpointing on the meta device")
def _():
    checkpoint(torch.sin, torch.ones(2, device="meta", requires_grad=True), use_reentrant=False).sum().backward()


@shows("Recomputation forgets the default device")
def _():
    x = batch()
    with torch.device("meta"):
        y = checkpoint(lambda x: (x.to("meta") * torch.ones(4)).sin(), x, use_reentrant=False)
    with contextlib.suppress(NotImplementedError):  # the gradient cannot be copied out of the meta device
        y.sum().backward()


@shows("Indexing with a mapped integer under `vmap`")
def _():
    table = torch.ones(3, 3)
    torch.vmap(lambda row: table[row, 0])(torch.arange(3))


@shows("Keywords for an autograd function")
def _():
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, by):
            return x * by

    Scale.apply(batch(), by=2)


@shows("`autograd.grad` after FlopCounterMode")
def _():
    inputs = batch()
    with FlopCounterMode(display=False):
        outputs = mlp()(inputs)
    torch.autograd.grad(outputs.sum(), inputs)


@shows("A dtype as a default in an operator's schema")
def _():
    torch.library.define("refusals::cast", "(Tensor x, ScalarType dtype=float16) -> Tensor")


@shows("A custom operator is called without an optional tensor that it changes")
def _():
    @torch.library.custom_op("refusals::optional", mutates_args=["out"])
    def optional(x: torch.Tensor, out: Optional[torch.Tensor] = None) -> torch.Tensor:
        return x + 1

    optional(torch.ones(2))


@shows("A custom operator's default that is a string or a dtype")
def _():
    @torch.library.custom_op("refusals::default", mutates_args=())
    def default(x: torch.Tensor, mode: str = "a", dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return x + 1


@shows("A second fake kernel for an operator")
def _():
    torch.library.define("refusals::twice", "(Tensor x) -> Tensor")
    for _ in range(2):
        torch.library.register_fake("refusals::twice")(lambda x: x + 1)


@shows("ReduceLROnPlateau after `add_param_group`")
def _():
    optimizer = torch.optim.SGD(mlp().parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
    optimizer.add_param_group({"params": [batch()]})
    scheduler.step(1)
    scheduler.step(2)


@shows("A learning rate that is a tensor of one dimension")
def _():
    model = mlp()
    model(batch()).sum().backward()
    torch.optim.AdamW(model.parameters(), lr=torch.tensor([0.1])).step()


@shows("A grouped matrix product on the CPU")
def _():
    if torch.__version__ >= "2.8":
        grouped(0)


@shows("A grouped matrix product of unaligned tensors on the CPU")
def _():
    if torch.__version__ >= "2.9":
        grouped(1)
