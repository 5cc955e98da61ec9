"""The request for, and the result of, what `flex_attention` computes beside its output."""

from __future__ import annotations

from typing import NamedTuple

import torch


class AuxRequest(NamedTuple):
    lse: bool = False
    max_scores: bool = False


class AuxOutput(NamedTuple):
    lse: torch.Tensor | None = None
    max_scores: torch.Tensor | None = None


def require_one_request(return_lse: bool, return_aux: AuxRequest | None) -> None:
    if return_lse and return_aux is not None:
        raise ValueError("Cannot take both return_lse and return_aux. Pass return_aux=AuxRequest(lse=True) alone.")
