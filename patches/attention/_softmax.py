"""The softmax of attention, in which a query may have no key to look at."""

from __future__ import annotations

import torch


def weights_and_lse(scores: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The softmax and the log-sum-exp of each row. A row of minus infinity gets no weights, and no NaN in backward."""
    empty = scores.isneginf().all(-1, keepdim=True)
    scores = scores.masked_fill(empty, 0)
    lse = scores.logsumexp(-1, keepdim=True).masked_fill(empty, float("-inf"))
    return scores.softmax(-1).masked_fill(empty, 0), lse.squeeze(-1)


def scaled_scores(query: torch.Tensor, key: torch.Tensor, scale: float | None) -> torch.Tensor:
    """In float32 at least, as the fused kernels accumulate."""
    precision = torch.promote_types(query.dtype, torch.float32)
    scores = (query.to(precision) @ key.to(precision).mT).to(precision)  # autocast lowers it again
    return scores * (query.size(-1) ** -0.5 if scale is None else scale)
