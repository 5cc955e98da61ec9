"""All the causes. Of two that fit an error, the earlier leads."""

from . import bugs, compiler_bugs, compiler_limits, device_bugs, eager_limits, fsdp_limits, library_bugs, limits
from .builds import BUILDS
from .changes import CHANGES
from .checks import CHECKS
from .reported import REPORTED

BUGS = [*bugs.BUGS, *compiler_bugs.BUGS, *device_bugs.BUGS, *library_bugs.BUGS]
LIMITS = [*fsdp_limits.LIMITS, *limits.LIMITS, *compiler_limits.LIMITS, *eager_limits.LIMITS]
CAUSES = [*BUGS, *LIMITS, *CHECKS, *REPORTED, *CHANGES, *BUILDS]
