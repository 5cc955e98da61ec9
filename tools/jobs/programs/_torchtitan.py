# mypy: disable-error-code="import-not-found"
from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torchtitan.components.loss import cross_entropy_loss
from torchtitan.distributed.utils import clip_grad_norm_
from torchtitan.models.llama3 import Transformer, TransformerModelArgs

from . import fill


def llama() -> Any:
    size = TransformerModelArgs(dim=32, n_layers=2, n_heads=4, vocab_size=64, multiple_of=16, max_seq_len=16)
    return fill(Transformer(size))


def train(model: Any, context: Callable[[], Any], x: Any, divisor: int = 1) -> float:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    for _ in range(3):
        optimizer.zero_grad()
        with context():
            loss = cross_entropy_loss(model(x), x.roll(-1, 1))
            loss = loss / divisor if divisor > 1 else loss
            loss.backward()
        norm = clip_grad_norm_(list(model.parameters()), 1.0, foreach=True)
        optimizer.step()
    return loss.full_tensor().item() + norm.item()  # AdamW alone would hide mis-scaled gradients
