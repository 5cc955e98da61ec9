"""The ways to split `npu_fusion_attention`, its `_v2` and `_v3`, and their gradients."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch

from ._handler import Call, Rule, Share
from ._plan import SUM, Cut, Result, Split

PER_HEAD: dict[str, int] = {}
"""The arguments that hold a value for each head, and along which dimension. The patch for `sink` adds it."""

_LAYOUTS = ("BNSD", "BSND", "BSH", "SBH")
_LIKE_QUERY = ("query", "query_rope", "dy", "attention_in")
_LIKE_KEY = ("key", "key_rope", "value")
_STATISTICS = ("softmax_max", "softmax_sum")  # [batch, head, query, 8] in every layout
_BY_POSITION = ("prefix", "actual_seq_qlen", "actual_seq_kvlen", "q_start_idx", "kv_start_idx")


class Sizes(NamedTuple):
    batch_dim: int
    head_dim: int
    batch: int
    heads: int
    key_heads: int
    output: tuple[int, ...]


def sizes_of(call: Call) -> Sizes | None:
    """None for the TND layout, and for arguments that do not fit together, which the kernel will say."""
    layout, heads = call["input_layout"].upper(), call["head_num"]
    query, key, value = (call[name].shape for name in ("query", "key", "value"))
    if layout not in _LAYOUTS or not len(query) == len(key) == len(value) == len(layout):
        return None
    if heads <= 0 or 0 in (*query, *key):
        return None
    if "N" in layout:
        head_dim = layout.index("N")
        fits, key_heads, width = query[head_dim] == heads, key[head_dim], value[-1]
    else:
        head_dim = layout.index("H")
        key_heads = key[-1] * heads // query[-1]
        fits = query[-1] % heads == 0 and key_heads * query[-1] == key[-1] * heads
        width = value[-1] * query[-1] // key[-1]
    if not fits or heads % key_heads:
        return None
    return Sizes(layout.index("B"), head_dim, query[layout.index("B")], heads, key_heads, (*query[:-1], width))


def gradients_of(op: Any) -> tuple[str, ...]:
    """The arguments whose gradients a backward operator returns."""
    rope = ("query_rope", "key_rope") if "v2" in op.__name__ else ()
    return ("query", "key", "value", "pse", *rope, "sink")[: len(op._schema.returns)]


def _splits(op: Any, call: Call) -> list[Split]:
    sizes, mask = sizes_of(call), call.get("atten_mask")
    # The dropout mask is drawn by position in the whole batch. `pse` is ruled out by not being named below.
    if sizes is None or call.get("keep_prob", 1) != 1 or any(call.get(name) is not None for name in _BY_POSITION):
        return []
    if mask is not None and mask.ndim not in (2, 4):
        return []

    def along(name: str, axis: int, query_dim: int, key_dim: int | None, units: int) -> Split:
        """`axis` is 0 for the batch and 1 for the heads: their order in the mask and the statistics."""
        inputs: dict[str, int | None] = {
            **dict.fromkeys(_LIKE_QUERY, query_dim),
            **dict.fromkeys(_LIKE_KEY, key_dim),
            **dict.fromkeys(_STATISTICS, axis),
            **{name: dim if axis else None for name, dim in PER_HEAD.items()},
            "atten_mask": axis if mask is not None and mask.ndim == 4 and mask.shape[axis] != 1 else None,
            "seed": None,
            "offset": None,
        }

        def gradient(name: str) -> Result:
            if call.get(name) is None:
                return None
            dim = inputs.get(name)
            return SUM if dim is None else Cut(dim, call[name].shape[dim])

        if "dy" in call:
            return Split(name, inputs, [gradient(name) for name in gradients_of(op)], units)
        statistics = Cut(axis, sizes.heads if axis else sizes.batch)
        output = Cut(query_dim, sizes.output[query_dim])
        return Split(name, inputs, [output, statistics, statistics, None, None, None], units)

    return [
        along("batch", 0, sizes.batch_dim, sizes.batch_dim, sizes.batch),
        along("heads", 1, sizes.head_dim, sizes.head_dim, sizes.key_heads),
        along("query heads", 1, sizes.head_dim, None, sizes.heads),
    ]


def _run(op: Any, call: Call, local: Call, share: Share) -> Any:
    sizes = sizes_of(call)
    if sizes and share.plan.mesh_dims("query heads"):
        return _run_on_whole_keys(op, local, sizes, *share.span("query heads", sizes.heads))
    if sizes:
        first, last = share.span("heads", sizes.key_heads)
        local["head_num"] = (last - first) * sizes.heads // sizes.key_heads
    return op(**local)


def _run_on_whole_keys(op: Any, local: Call, sizes: Sizes, first: int, last: int) -> Any:
    """For key heads that do not divide as the query heads do: pick those that this rank's query heads attend to."""
    dim, group = sizes.head_dim, sizes.heads // sizes.key_heads
    # The kernel wants groups of one size, so a key head is repeated if the shard has more of its group than another's.
    step = last - first if first // group == (last - 1) // group else math.gcd(group, first, last)
    picked = torch.arange(first, last, step, device=local["key"].device) // group

    def pick(tensor: Any) -> Any:
        return tensor.unflatten(dim, (sizes.key_heads, -1)).index_select(dim, picked).flatten(dim, dim + 1)

    def put_back(gradient: Any, tensor: Any) -> Any:
        total = gradient.new_zeros(tensor.shape).unflatten(dim, (sizes.key_heads, -1))
        return total.index_add(dim, picked, gradient.unflatten(dim, (picked.shape[0], -1))).flatten(dim, dim + 1)

    keys = {name: pick(local[name]) for name in _LIKE_KEY if local.get(name) is not None}
    results = op(**{**local, **keys, "head_num": last - first})
    if "dy" not in local:
        return results
    named = zip(gradients_of(op), results)
    return tuple(put_back(gradient, local[name]) if name in keys else gradient for name, gradient in named)


# torch_npu's own handler takes a plain mask beside DTensors, and programs rely on it.
_RULE = Rule(_splits, _run, takes_plain_tensors=True)
ATTENTION = {
    f"npu_fusion_attention{gradient}{version}": _RULE for version in ("", "_v2", "_v3") for gradient in ("", "_grad")
}
