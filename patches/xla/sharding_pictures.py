"""torch_xla reads a sharding by slicing its text, which works for two dimensions with listed devices only."""

from __future__ import annotations

import contextlib
import importlib
import io
import re

from compatpatch import Edits, Patch

_DEBUGGING = "torch_xla.distributed.spmd.debugging"


def apply(edits: Edits) -> None:
    from ._picture import visualize_sharding

    edits.replace(importlib.import_module(_DEBUGGING), "visualize_sharding", visualize_sharding)


def check() -> None:
    from torch_xla.distributed.spmd.debugging import visualize_sharding

    with contextlib.redirect_stdout(io.StringIO()) as picture:
        visualize_sharding("{devices=[12]<=[2,6]T(1,0)}", use_color=False)
    text = re.sub(r"\x1b\[[\d;]*m", "", picture.getvalue())
    assert re.findall(r"\d+", text)[-12:] == ["0", "6", "1", "7", "2", "8", "3", "9", "4", "10", "5", "11"]


PATCH = Patch(
    id="xla.sharding-pictures",
    summary="`visualize_sharding` draws every form of sharding, for any number of devices and dimensions.",
    symptom="ValueError: sharding ... is not organized as expected, or a picture that lacks devices",
    target=_DEBUGGING,
    apply=apply,
    check=check,
)
