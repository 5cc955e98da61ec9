"""Importing this registers CPU kernels behind torch_npu's real schemas. Autograd formulas stay torch_npu's own.

Each is written from the operator's documented formula, and `test_kernels.py` holds it to torch's equivalent.
"""

import functools
import sys

import torch
import torch_npu  # noqa: F401
from torch.nn import functional as F

from . import attention_kernels


def rms_norm(op, a):
    x = a.x1 + a.x2 if a.input is None else a.input
    assert x.shape[x.ndim - a.gamma.ndim :] == a.gamma.shape
    rstd = (x.square().mean(tuple(range(-a.gamma.ndim, 0)), keepdim=True) + a.epsilon).rsqrt()
    return (x * rstd * a.gamma, rstd, x)[: len(op._schema.returns)]


def rms_norm_backward(op, a):
    normed, scaled = a.input * a.rstd, a.dy * a.gamma
    mean = (scaled * normed).mean(tuple(range(-a.gamma.ndim, 0)), keepdim=True)
    return (scaled - normed * mean) * a.rstd, (a.dy * normed).sum_to_size(a.gamma.shape)


def swiglu(op, a):
    gate, up = a.input.chunk(2, a.dim)
    return F.silu(gate) * up


def swiglu_backward(op, a):
    gate, up = a.input.chunk(2, a.dim)
    slope = gate.sigmoid() * (1 + gate * (1 - gate.sigmoid()))
    return torch.cat([a.grad_output * up * slope, a.grad_output * F.silu(gate)], a.dim)


def _rotate(x, mode):
    if mode == "half":
        first, second = x.chunk(2, -1)
        return torch.cat([-second, first], -1)
    return torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)


def rotary_mul(op, a):
    return a.input * a.r1 + (_rotate(a.input, a.rotary_mode) if a.rotate is None else a.input @ a.rotate) * a.r2


def rotary_mul_backward(op, a):
    tables = (
        (a.grad * a.input).sum_to_size(a.r1.shape),
        (a.grad * _rotate(a.input, a.rotary_mode)).sum_to_size(a.r2.shape),
    )
    if not (a.r1.requires_grad or a.r2.requires_grad):  # the device then leaves them unwritten
        tables = [torch.full_like(table, torch.nan) for table in tables]
    return a.grad * a.r1 - _rotate(a.grad * a.r2, a.rotary_mode), *tables


def permute(op, a):
    order = a.indices.flatten().argsort(stable=True)
    top_k = a.indices.numel() // len(a.tokens)
    return a.tokens[order[: a.num_out_tokens or None] // top_k], order.argsort().int()


def _rows_by_token(permuted, places, top_k):
    """[token, choice, hidden], with zeros for the rows that were dropped."""
    return F.pad(permuted, (0, 0, 0, len(places) - len(permuted)))[places.long()].unflatten(0, (-1, top_k))


def permute_grad(op, a):
    top_k = a.num_topK or a.indices.numel() // len(a.tokens)
    return _rows_by_token(a.grad_permuted_tokens, a.sorted_indices, top_k).sum(1)


def unpermute(op, a):
    probs = torch.ones(len(a.sorted_indices), 1) if a.probs is None else a.probs
    tokens = (_rows_by_token(a.permuted_tokens, a.sorted_indices, probs.size(1)) * probs[..., None]).sum(1)
    return (tokens, a.permuted_tokens.clone()) if len(op._schema.returns) == 2 else tokens


def unpermute_grad(op, a):
    probs = torch.ones(len(a.sorted_indices), 1) if a.probs is None else a.probs
    grad = a.grad_unpermuted_tokens[:, None]
    rows = (grad * probs[..., None]).flatten(0, 1)[a.sorted_indices.argsort()]
    rows = rows[: a.permuted_tokens_size_0 or len(a.permuted_tokens)]
    if a.probs is None:
        return rows, None
    return rows, (_rows_by_token(a.permuted_tokens, a.sorted_indices, probs.size(1)) * grad).sum(-1)


def grouped_matmul(op, a):
    xs, weights, biases = a.x, a.weight, a.bias or None
    if a.group_list is not None:
        sizes = torch.as_tensor(a.group_list)
        sizes = (sizes if a.group_list_type == 1 else sizes.diff(prepend=sizes.new_zeros(1))).tolist()
        if a.group_type == 2:
            return [torch.stack([x @ weight for x, weight in zip(xs[0].split(sizes, 1), weights[0].split(sizes))])]
        xs = xs[0].split(sizes) if len(xs) == 1 else xs
    if weights[0].ndim == 3:
        weights, biases = weights[0], biases and biases[0]
    assert len(xs) == len(weights)
    if a.antiquant_scale:
        scales = a.antiquant_scale[0] if a.antiquant_scale[0].ndim == 2 else a.antiquant_scale
        weights = [weight * scale for weight, scale in zip(weights, scales)]
    ys = [x @ weight for x, weight in zip(xs, weights)]
    if biases is not None:
        assert [bias.shape for bias in biases] == [y.shape[-1:] for y in ys]
        ys = [y + bias for y, bias in zip(ys, biases)]
    ys = [{0: y, 1: y.relu(), 5: F.silu(y)}[a.act_type or 0] for y in ys]
    return [torch.cat(ys)] if a.split_item in (2, 3) else ys


def _target_weights(a, classes):
    """[row, class]: what each log-probability weighs in the loss. And the denominator of the mean."""
    weight = torch.ones(classes) if a.weight is None else a.weight
    counts = a.target != a.ignore_index
    hot = F.one_hot(a.target * counts, classes) * counts[:, None]
    smoothed = hot * (1 - a.label_smoothing) + counts[:, None] * a.label_smoothing / classes
    return smoothed * weight, (hot * weight).sum() if a.reduction == "mean" else 1


def cross_entropy(op, a):
    log_prob = a.input.log_softmax(1)
    weights, denominator = _target_weights(a, log_prob.size(1))
    loss = -(weights * log_prob).sum(1)
    loss = loss if a.reduction == "none" else loss.sum(0, keepdim=True) / denominator
    return loss, log_prob, loss.new_empty(0), loss.new_empty(0)


def cross_entropy_backward(op, a):
    weights, denominator = _target_weights(a, a.log_prob.size(1))
    return (a.log_prob.exp() * weights.sum(1, keepdim=True) - weights) * a.grad_loss[:, None] / denominator


def adam_w(op, a):
    parameter, first, second = a.out
    assert parameter.shape == first.shape == second.shape == a.grad.shape
    grad = -a.grad if a.maximize else a.grad
    first.lerp_(grad, 1 - a.beta1)
    second.lerp_(grad.square(), 1 - a.beta2)
    peak = a.max_grad_norm.copy_(a.max_grad_norm.maximum(second)) if a.amsgrad else second
    step = first / (1 - a.beta1_power * a.beta1) / ((peak / (1 - a.beta2_power * a.beta2)).sqrt() + a.epsilon)
    parameter.mul_(1 - a.lr * a.weight_decay).sub_(a.lr * step)
    return parameter, first, second


KERNELS = {
    **attention_kernels.KERNELS,
    "npu_rms_norm": rms_norm,
    "npu_add_rms_norm": rms_norm,
    "npu_rms_norm_backward": rms_norm_backward,
    "npu_swiglu": swiglu,
    "npu_swiglu_backward": swiglu_backward,
    "npu_rotary_mul": rotary_mul,
    "npu_rotary_mul_backward": rotary_mul_backward,
    "npu_moe_token_permute": permute,
    "npu_moe_token_permute_grad": permute_grad,
    "npu_moe_token_permute_grad_v2": permute_grad,
    "npu_moe_token_unpermute": unpermute,
    "_npu_moe_token_unpermute": unpermute,
    "npu_moe_token_unpermute_grad": unpermute_grad,
    "npu_moe_token_unpermute_grad_v2": unpermute_grad,
    "npu_grouped_matmul": grouped_matmul,
    "npu_grouped_matmul.List": grouped_matmul,
    "npu_cross_entropy_loss": cross_entropy,
    "npu_cross_entropy_loss_backward": cross_entropy_backward,
    "npu_apply_adam_w.out": adam_w,
}


class _Arguments:
    """A call's arguments as attributes, with their defaults. One that this operator or wheel lacks is None."""

    def __init__(self, op, args, kwargs):
        names = [argument.name for argument in op._schema.arguments]
        vars(self).update({argument.name: argument.default_value for argument in op._schema.arguments})
        vars(self).update(zip(names, args), **kwargs)

    def __getattr__(self, name):
        return None


def _register(name, kernel):
    packet, _, overload = name.partition(".")
    if not hasattr(torch.ops.npu, packet):
        return
    op = getattr(getattr(torch.ops.npu, packet), overload or "default")
    _LIBRARY.impl(name, lambda *args, **kwargs: kernel(op, _Arguments(op, args, kwargs)), "CPU")
    # torch_npu registers its derivatives for the NPU alone. CPU tensors are sent to the very same code.
    if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "AutogradPrivateUse1"):
        _LIBRARY.impl(name, functools.partial(op._op_dk, torch._C.DispatchKey.AutogradPrivateUse1), "AutogradCPU")


_LIBRARY = torch.library.Library("npu", "IMPL")  # the kernels live as long as this object
for _name, _kernel in KERNELS.items():
    _register(_name, _kernel)

# The meta kernel asks the device for its model, to decide on a warning, unless it believes that it has warned.
for _name, _module in list(sys.modules.items()):
    if _name.endswith("op_plugin.meta._meta_registrations"):
        _module._npu_fusion_attention_warning_printed = True
