"""`torch.nn.attention.varlen` on any device, built on `scaled_dot_product_attention`."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._heads import share_heads
from ._softmax import scaled_scores, weights_and_lse

__all__ = ["AuxRequest", "varlen_attn"]

_UNLIMITED = -1


class AuxRequest(NamedTuple):
    lse: bool = False


def varlen_attn(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seq_q: Tensor,
    cu_seq_k: Tensor | None,
    max_q: int,
    max_k: int,
    is_causal: bool = False,
    return_aux: AuxRequest | None = None,
    *,
    scale: float | None = None,
    window_size: tuple[int, int] = (_UNLIMITED, _UNLIMITED),
    enable_gqa: bool = False,
    seqused_k: Tensor | None = None,
    block_table: Tensor | None = None,
    num_splits: int | None = None,
) -> Any:
    """Attention within each of the sequences that lie end to end in (token, head, feature) tensors.

    As in flash attention, the last query of a sequence lines up with its last key. Heads may be grouped with or
    without `enable_gqa`, which torch 2.10 did not ask for. `max_q`, `max_k` and `num_splits` only size fused kernels.
    """
    if block_table is not None:
        if seqused_k is None:
            raise ValueError("block_table needs seqused_k.")
        cu_seq_k = torch.arange(len(block_table) + 1, device=key.device) * (block_table.size(1) * key.size(1))
        pages = block_table.long().clamp(0, len(key) - 1)  # entries past a sequence's end may hold anything
        key, value = key[pages].flatten(0, 2), value[pages].flatten(0, 2)
    if (query.dim(), key.dim(), value.dim()) != (3, 3, 3):
        raise ValueError("query, key and value must have three dimensions: token, head and feature.")
    if cu_seq_k is None or cu_seq_k.shape != cu_seq_q.shape:
        raise ValueError("cu_seq_q and cu_seq_k must each hold the start of every sequence, and the end of the last.")

    heads_first = [
        tensor.transpose(0, 1) for tensor in (query, share_heads(key, query, 1), share_heads(value, query, 1))
    ]
    key_ends = cu_seq_k[1:] if seqused_k is None else cu_seq_k[:-1] + seqused_k
    bounds = torch.stack([cu_seq_q[:-1], cu_seq_q[1:], cu_seq_k[:-1], key_ends]).to(query.device, torch.int64)
    window = (window_size[0], 0 if is_causal else window_size[1])
    with_lse = return_aux is not None and return_aux.lse
    # Reading the lengths would break a graph, so a compiled call masks one long sequence instead.
    attend = _all_at_once if torch.compiler.is_compiling() or query.is_meta else _one_by_one
    output, lse = attend(heads_first, bounds, window, scale, with_lse)
    output = output.transpose(0, 1).contiguous()
    return (output, lse) if with_lse else output


def _one_by_one(inputs: list[Tensor], bounds: Tensor, window: tuple[int, int], scale: Any, with_lse: bool) -> Any:
    query, key, value = inputs
    q_starts, q_ends, k_starts, k_ends = bounds.tolist()
    # Tokens before the first sequence and after the last are padding: sequences without a key.
    queries = _split(query, [0, *q_starts, q_ends[-1]], "cu_seq_q")
    keys, values = (_split(tensor, [0, *k_starts, k_ends[-1]], "cu_seq_k") for tensor in (key, value))
    key_counts = [0, *(end - start for start, end in zip(k_starts, k_ends)), 0]
    results = []
    for q, k, v, count in zip(queries, keys, values, key_counts):
        if not 0 <= count <= k.size(1):
            raise ValueError(f"seqused_k asks for {count} keys of a sequence that has {k.size(1)}.")
        k, v = k[:, :count], v[:, :count]
        needs_no_mask = window == (_UNLIMITED, _UNLIMITED) or (window == (_UNLIMITED, 0) and q.size(1) == count)
        if needs_no_mask and count and q.size(1) and not with_lse:  # lets torch use its fastest kernels
            results.append((_attention(q, k, v, is_causal=window[1] == 0, scale=scale), None))
            continue
        aligned = torch.arange(count - q.size(1), count, device=q.device)
        allowed = _within(window, aligned, torch.arange(count, device=q.device))
        results.append(_masked(q, k, v, allowed, scale, with_lse))
    outputs, lses = zip(*results)
    return torch.cat(outputs, 1), torch.cat(lses, 1) if with_lse else None


def _split(tokens: Tensor, starts: list[int], name: str) -> tuple[Tensor, ...]:
    sizes = [end - start for start, end in zip(starts, [*starts[1:], tokens.size(1)])]
    if min(sizes) < 0:
        raise ValueError(f"{name} must rise from 0 to at most {tokens.size(1)}, the number of tokens.")
    return tokens.split(sizes, 1)


def _all_at_once(inputs: list[Tensor], bounds: Tensor, window: tuple[int, int], scale: Any, with_lse: bool) -> Any:
    query, key, value = inputs
    q_starts, q_ends, k_starts, k_ends = bounds[:, :, None].unbind()
    q_positions, k_positions = (torch.arange(tensor.size(1), device=query.device) for tensor in (query, key))
    # One row a sequence. A token is in one at most, so a sum over the rows picks the value of its sequence.
    has_query = (q_starts <= q_positions) & (q_positions < q_ends)
    first, end, shift = [(has_query * values).sum(0) for values in (k_starts, k_ends, k_ends - q_ends)]
    allowed = (first[:, None] <= k_positions) & (k_positions < end[:, None])
    unused = ~allowed.any(0)[:, None]  # a cache's spare slots may hold NaN, which a zero weight would not remove
    allowed = allowed & _within(window, q_positions + shift, k_positions)
    return _masked(query, key.masked_fill(unused, 0), value.masked_fill(unused, 0), allowed, scale, with_lse)


def _within(window: tuple[int, int], aligned_keys: Tensor, keys: Tensor) -> Tensor:
    """Which keys lie in the window around the key that each query lines up with."""
    left, right = window
    ahead = keys - aligned_keys[:, None]
    return ((ahead >= -left) | (left < 0)) & ((ahead <= right) | (right < 0))


def _masked(query: Tensor, key: Tensor, value: Tensor, allowed: Tensor, scale: Any, with_lse: bool) -> Any:
    if with_lse or allowed.numel() == 0:
        weights, lse = weights_and_lse(scaled_scores(query, key, scale).masked_fill(~allowed, float("-inf")))
        return weights.to(value.dtype) @ value, lse
    blind = ~allowed.any(-1, keepdim=True)  # old kernels give NaN for a query without keys
    return _attention(query, key, value, attn_mask=allowed | blind, scale=scale).masked_fill(blind, 0), None


def _attention(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    return torch.nn.functional.scaled_dot_product_attention(query[None], key[None], value[None], **options)[0]
