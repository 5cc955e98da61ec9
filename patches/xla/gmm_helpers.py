"""torch_xla 2.8 left the planning of `gmm` to JAX and dropped its own helpers, with which models count tokens."""

from __future__ import annotations

import importlib

from compatpatch import Edits, Patch

_KERNELS = "torch_xla.experimental.custom_kernel"
_HELPERS = ("_histogram", "_make_group_metadata", "_calculate_num_tiles")


def _missing() -> list[str]:
    return [name for name in _HELPERS if not hasattr(importlib.import_module(_KERNELS), name)]


def apply(edits: Edits) -> None:
    from . import _gmm

    for name in _missing():
        edits.set(importlib.import_module(_KERNELS), name, getattr(_gmm, name))


def check() -> None:
    import torch
    from torch_xla.experimental.custom_kernel import _histogram, _make_group_metadata

    sizes = _histogram(torch.tensor([2, 0, 2, 7, -1, 2], dtype=torch.int32).to("xla"), min=0, max=2)
    assert sizes.device.type == "xla" and sizes.tolist() == [1, 0, 3]
    plan = _make_group_metadata(group_sizes=sizes.cpu(), m=4, tm=2, visit_empty_groups=False)
    assert [part.tolist() for part in plan] == [[0, 1, 1, 4], [0, 2, 2, 2], [0, 0, 1, 1], 3]


PATCH = Patch(
    id="xla.gmm-helpers",
    summary="`custom_kernel` has `_histogram`, `_make_group_metadata` and `_calculate_num_tiles` again.",
    symptom="ImportError: cannot import name '_histogram' from 'torch_xla.experimental.custom_kernel'",
    target=_KERNELS,
    gate={"torch_xla": ">=2.8"},
    probe=lambda: bool(_missing()),
    apply=apply,
    check=check,
)
