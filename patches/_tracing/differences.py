"""Tells a wrong result of the replay from a rounded one."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

_NEGLIGIBLE = 1e-4  # of an element; such as the epsilon that clipping adds to each part of a norm


class Result(NamedTuple):
    found: Any
    """What the ranks give, gathered."""
    claimed: Any
    """Its shape before that."""
    right: Any
    """What one device gives."""


def differs(result: Result) -> bool:
    return difference(result, None) is not None


def difference(result: Result, wide: Result | None) -> str | None:
    """`wide` is the same in double precision. It shows the wrong elements that a narrow type would hide."""
    if (text := _other_kind(result)) or not isinstance(result.right, Tensor) or not result.right.numel():
        return text
    found, right = _flat(result.found), _flat(result.right)
    is_off = _beyond_rounding(result)
    if wide and not _other_kind(wide) and wide.right.shape == result.right.shape:
        error = (found - right).abs()
        is_explained = (error > _NEGLIGIBLE * right.abs()) & (
            2 * (_flat(wide.found) - _flat(wide.right)).abs() >= error
        )
        is_off = _beyond_rounding(wide) & (is_off | is_explained)
    if not is_off.any():
        return None
    worst = ((found - right).abs().nan_to_num(math.inf) * is_off).nan_to_num(0).argmax()
    pair = found[worst].item(), right[worst].item()
    digits = 7 if len({f"{x:.7g}" for x in pair}) > 1 else 17
    return f"{pair[0]:.{digits}g} where one device gives {pair[1]:.{digits}g}"


def _other_kind(result: Result) -> str | None:
    found, claimed, right = result
    if not isinstance(right, Tensor):
        is_wrong = type(right) in (bool, int, float) and right == right and not math.isclose(found, right, rel_tol=1e-5)
        return f"{found} where one device gives {right}" if is_wrong else None
    if not isinstance(found, Tensor):
        return f"{found} where one device gives a tensor"
    if found.dtype != right.dtype:
        return f"{found.dtype} where one device gives {right.dtype}"
    shapes = [list(shape) for shape in (claimed, found.shape) if shape != right.shape]
    return f"the shape {shapes[0]} where one device gives {list(right.shape)}" if shapes else None


def _beyond_rounding(result: Result) -> Tensor:
    """Relative to the largest element, since a small one may be a difference of large ones."""
    dtype, right = result.right.dtype, _flat(result.right)
    is_inexact = dtype.is_floating_point or dtype.is_complex
    rounding = max(2 * torch.finfo(dtype).eps, 2e-6 if dtype.itemsize < 8 else 1e-9) if is_inexact else 0
    allowed = rounding * right.abs().nan_to_num(0, 0, 0).max().item()
    return ~torch.isclose(_flat(result.found), right, 0, allowed, equal_nan=True)


def _flat(x: Tensor) -> Tensor:
    return x.to(torch.cdouble if x.is_complex() else torch.double).flatten()
