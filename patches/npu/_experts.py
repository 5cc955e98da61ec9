"""The ways to split a mixture of experts: the token permutations and the grouped matrix product."""

from __future__ import annotations

from typing import Any

from ._handler import Call, Rule
from ._plan import SUM, Cut, Split

_TOKENS = ("tokens", "permuted_tokens", "grad_permuted_tokens", "grad_unpermuted_tokens")
_ROUTING = ("indices", "sorted_indices", "probs")
_GROUPED_BY_K = 2  # the `group_type` of a weight's gradient: [m, k] @ [k, n] gives [groups, m, n]


def _permutation(op: Any, call: Call) -> list[Split]:
    """By the hidden dimension only: the order of the rows depends on every token's expert."""
    tokens = next(call[name] for name in _TOKENS if call.get(name) is not None)
    if tokens.ndim != 2 or call.get("padded_mode"):  # that mode takes the whole shape as an argument
        return []
    hidden = Cut(1, tokens.shape[1])
    if "grad_unpermuted_tokens" in call:
        second: Any = SUM  # the gradient of `probs`
    else:
        second = None if "indices" in call else hidden  # the order, or the tokens saved for the backward pass
    return [Split("hidden", {**dict.fromkeys(_TOKENS, 1), **dict.fromkeys(_ROUTING)}, [hidden, second])]


def _grouped_matmul(op: Any, call: Call) -> list[Split]:
    """Quantised products are not split: their scales are not named here, and their weights may be packed."""
    xs, weights, groups = call["x"], call["weight"], call.get("group_list")
    kind = call.get("group_type")
    if not (xs and weights) or kind not in (None, -1, 0, _GROUPED_BY_K):
        return []
    if not all(tensor.dtype.is_floating_point and tensor.dtype.itemsize > 1 for tensor in (*xs, *weights)):
        return []
    is_single = call.get("split_item") in (2, 3)
    widths = [weight.shape[-1] for weight in weights for _ in range(weight.shape[0] if weight.ndim == 3 else 1)]
    if kind == _GROUPED_BY_K:
        if not is_single or groups is None or len(xs) != 1 or len(weights) != 1:
            return []
        return [
            Split("columns", {"x": None, "weight": -1, "group_list": None}, [Cut(2, widths[0])]),
            Split("rows", {"x": 0, "weight": None, "group_list": None}, [Cut(1, xs[0].shape[0])]),
        ]

    is_paired = not is_single and groups is None and len(xs) == len(widths)
    last_dims = [x.ndim - 1 for x in xs] if is_paired else [1] * len(widths)
    columns = [Cut(dim, width) for dim, width in zip(last_dims, widths)]
    splits = [Split("columns", {"x": None, "weight": -1, "bias": -1, "group_list": None}, columns)]
    if not call.get("act_type"):  # neither an activation nor a bias can be applied to a summand
        splits.append(Split("inner", {"x": -1, "weight": -2, "group_list": None}, [SUM] * len(widths)))
    for dim in range(min(last_dims) if is_paired else 0):
        rows = [Cut(dim, x.shape[dim]) for x in xs]
        splits.append(Split(f"dim {dim}", {"x": dim, "weight": None, "bias": None}, rows))
    return splits


TOKEN_PERMUTATION = {
    "npu_moe_token_permute": Rule(_permutation),
    "npu_moe_token_permute_grad": Rule(_permutation),
    "npu_moe_token_permute_grad_v2": Rule(_permutation),
    "npu_moe_token_unpermute": Rule(_permutation),
    "_npu_moe_token_unpermute": Rule(_permutation),
    "npu_moe_token_unpermute_grad": Rule(_permutation),
    "npu_moe_token_unpermute_grad_v2": Rule(_permutation),
}
GROUPED_MATMUL = {"npu_grouped_matmul": Rule(_grouped_matmul), "npu_grouped_matmul.List": Rule(_grouped_matmul)}
