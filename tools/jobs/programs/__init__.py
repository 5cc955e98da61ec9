"""What the jobs run. Weights and data come from NumPy, so that they are the same on every torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn


def fill(model: Any) -> Any:
    rng = np.random.RandomState(0)
    with torch.no_grad():
        for _, param in sorted(model.named_parameters()):
            param.copy_(torch.from_numpy(rng.standard_normal(tuple(param.shape)) * 0.05 + (param.ndim == 1)))
    return model


def tokens(vocabulary: int, batch: int = 2, length: int = 16, seed: int = 1) -> Any:
    return torch.from_numpy(np.random.RandomState(seed).randint(0, vocabulary, (batch, length)))


def values(*shape: int, seed: int = 1) -> Any:
    return torch.from_numpy(np.random.RandomState(seed).standard_normal(shape)).float()


def mlp(*, bias: bool = True) -> Any:
    return fill(nn.Sequential(nn.Linear(32, 64, bias=bias), nn.Tanh(), nn.Linear(64, 32, bias=bias)))


def descend(model: Any, compute_loss: Callable[[], Any], rate: float = 0.1) -> Any:
    """Three steps of SGD, which unlike Adam shows mis-scaled gradients. Returns the last loss."""
    optimizer = torch.optim.SGD([param for param in model.parameters() if param.requires_grad], rate, foreach=False)
    for _ in range(3):
        optimizer.zero_grad()
        loss = compute_loss()
        loss.backward()
        optimizer.step()
    return loss
