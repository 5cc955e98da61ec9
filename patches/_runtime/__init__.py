"""The one way in which compatpatch runs an operator on DTensors. It declares no patch.

    call -> hook -> routing: whose rule? -> Layout -> plan (cached) -> redistribute -> kernel -> results
                        +-> torch's plan -> audit, once a cache miss -> torch runs it

docs/architecture.md follows a call through these modules. This file imports nothing, so a patch's declaration may.
"""

import enum

PLANNER = "sharding.planner"
"""The patch that installs the hook."""
REPLICATING = "sharding.replicating"
"""The patch whose rules gather every input."""
GRADIENT_CONSTANTS = "sharding.gradient-constants"
IS_APPLIED = "_is_applied"
"""An attribute of the mask buffer of an embedding's output, if that is an ordinary Partial sum already."""
IMPLICIT_MOVE = "Implicit redistribution occurred for {} while ExplicitRedistributionContext was active"


class Correction(enum.Enum):
    """A reason to overrule torch's plan. The value names the patch that switches it on."""

    PARTIAL = "sharding.partial-inputs"
    UNEVEN = "sharding.uneven-shards"
    EMPTY = "sharding.empty-shards"
    SHARD = "sharding.misplaced-shards"
    WRITE = "sharding.in-place"
    VIEW = "sharding.view-writes"
    RANDOM = "sharding.random-shards"
    MASK = "sharding.embedding-masks"


class Saving(enum.Enum):
    """Communication that a right plan of torch's has, and ours has not. The value names the patch that avoids it."""

    PARTIAL = "sharding.linear-partials"
    SHARD = "sharding.local-shards"
    STRIDED = "sharding.strided-views"
    ATTENTION = "sharding.local-attention"
