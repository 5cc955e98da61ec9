"""Help for testing patches, ours and other packages'."""

from ._isolation import ChildFailed, run_isolated

__all__ = ["ChildFailed", "run_isolated"]
