"""Time the restored `_histogram` against the compare-and-sum formula that torch_xla had, on XLA's CPU device.

Run it on a stack with torch_xla 2.8 or later: ``python -m tools.benchmarks.xla_histogram``.
"""

from __future__ import annotations

import argparse
import os
from typing import Any

import compatpatch

from ..stacks import XLA_ON_THE_CPU
from .timing import median_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--values", type=int, default=1_000_000)
    parser.add_argument("--bins", type=int, default=256)
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()

    os.environ.update(XLA_ON_THE_CPU)
    compatpatch.apply()
    import torch
    from torch_xla.experimental.custom_kernel import _histogram

    if not _histogram.__module__.startswith("compatpatch."):
        parser.error("this torch_xla has a _histogram of its own; use 2.8 or later")
    torch.manual_seed(0)
    values = torch.randint(options.bins, (options.values,), dtype=torch.int32).to("xla")
    bins = torch.arange(options.bins, dtype=torch.int32).to("xla")

    def restored() -> Any:
        return _histogram(values, 0, options.bins - 1).cpu()

    def compare_and_sum() -> Any:
        return (bins[:, None] == values).sum(1).int().cpu()

    torch.testing.assert_close(restored(), compare_and_sum())  # which also compiles both
    ours, formula = (median_seconds(compute, options.repeats) for compute in (restored, compare_and_sum))
    print(f"{options.values} values in {options.bins} bins, processor time")
    print(f"compare and sum {formula * 1e3:8.1f} ms\n_histogram      {ours * 1e3:8.1f} ms\nratio {formula / ours:.0f}x")


if __name__ == "__main__":
    main()
