"""Runs the operators on forked ranks, and starts those again past any operator that hangs or kills them."""

from __future__ import annotations

import multiprocessing
import os
import tempfile
from collections.abc import Iterator
from typing import Any

import torch
from torch.distributed.device_mesh import init_device_mesh

from . import cases


def _work(rank: int, store: str, operators: list[tuple[str, Any]], mode: str, samples: slice, pipe: Any) -> None:
    with open(os.devnull, "w") as nowhere:  # torch logs a warning for many a case
        os.dup2(nowhere.fileno(), 2)
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=cases.RANKS)
    mesh = init_device_mesh("cpu", (cases.RANKS,))
    for name, op in operators:
        record = cases.check(name, op, mesh, mode, samples)
        if rank == 0:
            pipe.send(record)


def sweep(pattern: str, mode: str, samples: slice, patience: float) -> Iterator[dict[str, Any]]:
    """Yield a record for each operator. Its status is `hang` if it kills a rank or stalls for `patience` seconds."""
    context = multiprocessing.get_context("fork")
    waiting = list(cases.operators(pattern).items())
    while waiting:
        with tempfile.TemporaryDirectory() as folder:
            ours, theirs = context.Pipe(duplex=False)
            arguments = os.path.join(folder, "store"), waiting, mode, samples, theirs
            ranks = [context.Process(target=_work, args=(rank, *arguments)) for rank in range(cases.RANKS)]
            for rank in ranks:
                rank.start()
            theirs.close()
            try:
                while waiting:
                    name, _ = waiting.pop(0)
                    record = _receive(ours, patience)
                    yield record or {"op": name, "status": "hang", "local": {}}
                    if record is None:
                        break
            finally:
                for rank in ranks:
                    rank.kill()
                    rank.join()


def _receive(pipe: Any, patience: float) -> Any:
    try:
        return pipe.recv() if pipe.poll(patience) else None
    except EOFError:
        return None
