"""Time our Hugging Face reader, writer and consolidation against torch's own, in CPU seconds.

It runs from a checkout, on torch 2.9 or later with safetensors: ``python -m tools.benchmarks.hf_checkpoints``.
"""

from __future__ import annotations

import argparse
import importlib
import os
import tempfile
import warnings
from collections.abc import Callable
from typing import Any

from compatpatch.patches.checks import on_ranks

from .timing import median_seconds

TENSORS, SIDE = 8, 2048
REPEATS = 5


def seconds(action: Callable[[], object]) -> float:
    return median_seconds(action, REPEATS)


def measure(mesh: Any, folder: str, dim: int, storage: Any, consolidation: Any) -> dict[str, float]:
    import torch
    import torch.distributed.checkpoint as dcp
    from torch.distributed.tensor import Shard, distribute_tensor

    state = {f"w{n}": distribute_tensor(torch.randn(SIDE, SIDE), mesh, [Shard(dim)]) for n in range(TENSORS)}
    shards, mapping = os.path.join(folder, "sharded"), {name: 1 + n % 2 for n, name in enumerate(state)}
    writer = storage.HuggingFaceStorageWriter(shards, mapping, save_distributed=True)
    return {
        "save": seconds(lambda: dcp.save(state, storage_writer=writer)),
        "load shards": seconds(lambda: dcp.load(state, storage_reader=storage.HuggingFaceStorageReader(shards))),
        "consolidate": seconds(
            lambda: consolidation.consolidate_safetensors_files_on_every_rank(shards, folder, mapping)
        ),
        "load whole": seconds(lambda: dcp.load(state, storage_reader=storage.HuggingFaceStorageReader(folder))),
    }


@on_ranks(2)
def compare(mesh: Any, folder: str) -> None:
    torchs, ours = "torch.distributed.checkpoint", "compatpatch.patches.checkpoint._hf"
    sides = (
        (f"{torchs}.hf_storage", f"{torchs}._consolidate_hf_safetensors"),
        (f"{ours}.storage", f"{ours}.consolidate"),
    )
    for dim in (0, 1):
        before, after = (
            measure(mesh, os.path.join(folder, f"{names[0]}-{dim}"), dim, *map(importlib.import_module, names))
            for names in sides
        )
        if mesh.get_rank() == 0:
            print(f"Shard({dim}):", ", ".join(f"{step} {after[step] / before[step]:.2f}" for step in before))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    warnings.simplefilter("ignore")
    print(f"Our time over torch's, on two ranks with {TENSORS * SIDE * SIDE * 4 >> 20} MiB:", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        compare(folder)


if __name__ == "__main__":
    main()
