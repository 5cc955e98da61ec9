"""The ways to split the norms, SwiGLU and the rotary embedding: along any dimension that they do not mix."""

from __future__ import annotations

from typing import Any

from ._handler import Call, Rule, Share
from ._plan import SUM, Cut, Result, Split


def _norm(op: Any, call: Call) -> list[Split]:
    shape = call["x1" if "x1" in call else "input"].shape
    if "x2" in call and call["x2"].shape != shape:
        return []
    splits = []
    for dim in range(len(shape) - call["gamma"].ndim):
        inputs = {**dict.fromkeys(("input", "x1", "x2", "dy", "rstd"), dim), "gamma": None}
        rows = Cut(dim, shape[dim])
        splits.append(Split(f"dim {dim}", inputs, [rows, SUM] if "dy" in call else [rows] * 3))
    return splits


def _swiglu(op: Any, call: Call) -> list[Split]:
    shape = call["input"].shape
    return [
        Split(f"dim {dim}", {"input": dim, "grad_output": dim}, [Cut(dim, size)])
        for dim, size in enumerate(shape)
        if dim != call.get("dim", -1) % len(shape)
    ]


def _rotary(op: Any, call: Call) -> list[Split]:
    shape = call["input"].shape
    splits = []
    for dim, size in enumerate(shape[:-1]):
        inputs: dict[str, int | None] = {"input": dim, "grad": dim, "rotate": None}
        results: list[Result] = [Cut(dim, size)]
        for name in ("r1", "r2"):
            table_dim = dim - len(shape) + call[name].ndim
            is_broadcast = table_dim < 0 or call[name].shape[table_dim] == 1
            inputs[name] = None if is_broadcast else table_dim
            results.append(SUM if is_broadcast else Cut(table_dim, size))
        splits.append(Split(f"dim {dim}", inputs, results, units=size))
    return splits


def _run_rotary_backward(op: Any, call: Call, local: Call, share: Share) -> Any:
    # The kernel leaves the tables' gradients unwritten unless the tables that it sees require them.
    tables = {name: local[name].detach().requires_grad_(call[name].requires_grad) for name in ("r1", "r2")}
    return op(**{**local, **tables})


RMS_NORM = {
    "npu_rms_norm": Rule(_norm),
    "npu_rms_norm_backward": Rule(_norm),
    "npu_add_rms_norm": Rule(_norm),
}
SWIGLU = {"npu_swiglu": Rule(_swiglu), "npu_swiglu_backward": Rule(_swiglu)}
ROTARY = {
    "npu_rotary_mul": Rule(_rotary),
    "npu_rotary_mul_backward": Rule(_rotary, _run_rotary_backward),
}
