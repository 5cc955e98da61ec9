"""A call of each operator that fails without its patch, on every wheel where the patch is active."""

from __future__ import annotations

from typing import Any

import torch
from torch.distributed.tensor import Replicate, Shard

from ._comparison import compare, mesh_that_runs, sample

npu = torch.ops.npu
WHOLE, ROWS, COLUMNS = [Replicate()], [Shard(0)], [Shard(1)]


def attention(cpu_mesh: Any, heads: int, key_heads: int, with_sink: bool) -> None:
    def attend(query: Any, key: Any, value: Any, *sink: Any) -> Any:
        keywords = {"sink": sink[0]} if sink else {}
        return npu.npu_fusion_attention(query, key, value, heads, "BNSD", scale=0.2, **keywords)[0]

    mesh = mesh_that_runs("npu_fusion_attention", cpu_mesh)
    inputs = [(sample(mesh, 2, count, 16, 32), [Shard(1)]) for count in (heads, key_heads, key_heads)]
    if with_sink:
        inputs.append((sample(mesh, heads).float(), [Shard(0)]))
    (output,) = compare(mesh, attend, *inputs)
    assert output.placements == (Shard(1),), f"every rank computed every head: the output is {output.placements}"


def rms_norm(cpu_mesh: Any) -> None:
    mesh = mesh_that_runs("npu_rms_norm", cpu_mesh)
    compare(mesh, npu.npu_rms_norm, (sample(mesh, 4, 32), ROWS), (sample(mesh, 32), ROWS))


def swiglu(cpu_mesh: Any) -> None:
    mesh = mesh_that_runs("npu_swiglu", cpu_mesh)
    compare(mesh, npu.npu_swiglu, (sample(mesh, 4, 64), ROWS))


def rotary(cpu_mesh: Any) -> None:
    mesh = mesh_that_runs("npu_rotary_mul", cpu_mesh)
    tables = [(sample(mesh, 1, 4, 1, 128), WHOLE) for _ in range(2)]
    compare(mesh, npu.npu_rotary_mul, (sample(mesh, 2, 4, 2, 128), ROWS), *tables)


def token_permutation(cpu_mesh: Any) -> None:
    def there_and_back(tokens: Any, experts: Any) -> Any:
        return npu.npu_moe_token_unpermute(*npu.npu_moe_token_permute(tokens, experts))

    mesh = mesh_that_runs("npu_moe_token_permute", cpu_mesh)
    experts = torch.randint(4, (6, 2)).to(mesh.device_type)
    compare(mesh, there_and_back, (sample(mesh, 6, 32), COLUMNS), (experts, WHOLE))


def grouped_matmul(cpu_mesh: Any) -> None:
    def multiply(x: Any, weight: Any, bias: Any, ends: Any) -> Any:
        return npu.npu_grouped_matmul([x], [weight], bias=[bias], group_list=ends, split_item=3, group_type=0)

    mesh = mesh_that_runs("npu_grouped_matmul", cpu_mesh)
    x, weight, bias = (sample(mesh, *shape).detach() for shape in ((8, 16), (3, 16, 32), (3, 32)))
    ends = torch.tensor([2, 5, 8], device=mesh.device_type)
    compare(mesh, multiply, (x, WHOLE), (weight, [Shard(2)]), (bias.float(), COLUMNS), (ends, WHOLE))


def cross_entropy(cpu_mesh: Any) -> None:
    def loss(logits: Any, target: Any) -> Any:
        return npu.npu_cross_entropy_loss(logits, target)[0]

    mesh = mesh_that_runs("npu_cross_entropy_loss", cpu_mesh)
    target = torch.tensor([0, -100, -100, 1, 3, 3], device=mesh.device_type)
    compare(mesh, loss, (sample(mesh, 6, 16), ROWS), (target, ROWS))


def adam_w(cpu_mesh: Any) -> None:
    def step(grad: Any, *state: Any) -> Any:
        npu.npu_apply_adam_w(0.9, 0.99, 0.1, 0.01, 0.9, 0.99, 1e-8, grad, None, False, False, out=state)
        return state

    mesh = mesh_that_runs("npu_apply_adam_w.out", cpu_mesh)
    grad, *state = (sample(mesh, 16, 16).detach().abs() for _ in range(4))
    compare(mesh, step, (grad, ROWS), *zip(state, (ROWS, COLUMNS, ROWS)))
