"""Where torch's own rules are wrong, as measured on each release. Cheap to import, and free of torch."""

from __future__ import annotations

import enum


class Fault(enum.Enum):
    """A way in which a plan can be wrong. The value names the patch that corrects it."""

    PARTIAL = "sharding.partial-inputs"
    UNEVEN = "sharding.uneven-shards"
    EMPTY = "sharding.empty-shards"
    SHARD = "sharding.misplaced-shards"
    WRITE = "sharding.in-place"


def is_affected(fault: Fault, family: str, name: str, release: tuple[int, ...]) -> bool:
    return True
