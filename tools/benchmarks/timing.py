"""What the benchmarks time with."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable


def median_seconds(action: Callable[[], object], repeats: int, clock: Callable[[], float] = time.process_time) -> float:
    """By default in processor time over all threads, which other work on the machine disturbs least."""
    times = []
    for _ in range(repeats):
        start = clock()
        action()
        times.append(clock() - start)
    return statistics.median(times)
